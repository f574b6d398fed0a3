-- Requests stay in the queue, and no response ever comes.
CREATE SCHEMA net;
GRANT USAGE ON SCHEMA net TO PUBLIC;

CREATE TABLE net.http_request_queue (
    id bigserial PRIMARY KEY,
    method text NOT NULL,
    url text NOT NULL,
    params jsonb,
    headers jsonb,
    body bytea,
    timeout_milliseconds integer
);

CREATE TABLE net._http_response (
    id bigint,
    status_code integer,
    content_type text,
    headers jsonb,
    content text,
    timed_out boolean,
    error_msg text,
    created timestamptz NOT NULL DEFAULT now()
);
GRANT SELECT ON net.http_request_queue, net._http_response TO PUBLIC;

CREATE FUNCTION net.enqueue(method text, url text, params jsonb, headers jsonb, body jsonb, timeout integer)
RETURNS bigint LANGUAGE sql SECURITY DEFINER AS $$
    INSERT INTO net.http_request_queue (method, url, params, headers, body, timeout_milliseconds)
    VALUES ($1, $2, $3, $4, convert_to($5::text, 'UTF8'), $6) RETURNING id
$$;

CREATE FUNCTION net.http_get(
    url text, params jsonb DEFAULT '{}', headers jsonb DEFAULT '{}', timeout_milliseconds integer DEFAULT 5000
) RETURNS bigint LANGUAGE sql
    RETURN net.enqueue('GET', url, params, headers, NULL, timeout_milliseconds);

CREATE FUNCTION net.http_post(
    url text, body jsonb DEFAULT '{}', params jsonb DEFAULT '{}',
    headers jsonb DEFAULT '{"Content-Type": "application/json"}', timeout_milliseconds integer DEFAULT 5000
) RETURNS bigint LANGUAGE sql
    RETURN net.enqueue('POST', url, params, headers, body, timeout_milliseconds);

CREATE FUNCTION net.http_delete(
    url text, params jsonb DEFAULT '{}', headers jsonb DEFAULT '{}', timeout_milliseconds integer DEFAULT 5000,
    body jsonb DEFAULT NULL
) RETURNS bigint LANGUAGE sql
    RETURN net.enqueue('DELETE', url, params, headers, body, timeout_milliseconds);
