-- Each call is recorded in http_calls and answered with 503.
CREATE DOMAIN http_method AS text;
CREATE TYPE http_header AS (field varchar, value varchar);
CREATE TYPE http_request AS (
    method http_method, uri varchar, headers http_header[], content_type varchar, content varchar
);
CREATE TYPE http_response AS (status integer, content_type varchar, headers http_header[], content varchar);

CREATE TABLE http_calls (id bigserial PRIMARY KEY, LIKE http_request);

CREATE FUNCTION http(request http_request) RETURNS http_response LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
    INSERT INTO http_calls (method, uri, headers, content_type, content) SELECT (request).*;
    SELECT (503, 'application/json', '{}', '{"error": "sandtest recorded this call and did not send it"}')::http_response;
END;

CREATE FUNCTION http_header(field varchar, value varchar) RETURNS http_header LANGUAGE sql IMMUTABLE
    RETURN (field, value)::http_header;

CREATE FUNCTION urlencode(string varchar) RETURNS text LANGUAGE sql IMMUTABLE STRICT
RETURN (
    SELECT coalesce(string_agg(CASE
        WHEN letter = ' ' THEN '+'
        WHEN letter COLLATE "C" ~ '[A-Za-z0-9._~-]' THEN letter
        ELSE regexp_replace(upper(encode(convert_to(letter, 'UTF8'), 'hex')), '..', '%\&', 'g')
    END, '' ORDER BY place), '')
    FROM string_to_table(string, NULL) WITH ORDINALITY AS letters (letter, place)
);

CREATE FUNCTION urlencode(data jsonb) RETURNS text LANGUAGE sql IMMUTABLE STRICT
    RETURN (SELECT string_agg(urlencode(key::varchar) || '=' || urlencode(value::varchar), '&') FROM jsonb_each_text(data));

CREATE FUNCTION http_get(uri varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('GET', uri, NULL, NULL, NULL)::http_request);
CREATE FUNCTION http_get(uri varchar, data jsonb) RETURNS http_response LANGUAGE sql
    RETURN http(('GET', uri || '?' || urlencode(data), NULL, NULL, NULL)::http_request);
CREATE FUNCTION http_head(uri varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('HEAD', uri, NULL, NULL, NULL)::http_request);
CREATE FUNCTION http_post(uri varchar, content varchar, content_type varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('POST', uri, NULL, content_type, content)::http_request);
CREATE FUNCTION http_post(uri varchar, data jsonb) RETURNS http_response LANGUAGE sql
    RETURN http(('POST', uri, NULL, 'application/x-www-form-urlencoded', urlencode(data))::http_request);
CREATE FUNCTION http_put(uri varchar, content varchar, content_type varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('PUT', uri, NULL, content_type, content)::http_request);
CREATE FUNCTION http_patch(uri varchar, content varchar, content_type varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('PATCH', uri, NULL, content_type, content)::http_request);
CREATE FUNCTION http_delete(uri varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('DELETE', uri, NULL, NULL, NULL)::http_request);
CREATE FUNCTION http_delete(uri varchar, content varchar, content_type varchar) RETURNS http_response LANGUAGE sql
    RETURN http(('DELETE', uri, NULL, content_type, content)::http_request);

CREATE FUNCTION http_set_curlopt(curlopt varchar, value varchar) RETURNS boolean LANGUAGE sql RETURN true;
CREATE FUNCTION http_reset_curlopt() RETURNS boolean LANGUAGE sql RETURN true;
