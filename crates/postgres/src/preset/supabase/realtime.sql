-- Broadcasts and webhooks are recorded in tables, and go nowhere.
CREATE PUBLICATION supabase_realtime;

CREATE TABLE realtime.messages (
    topic text NOT NULL,
    extension text NOT NULL,
    payload jsonb,
    event text,
    private boolean DEFAULT false,
    updated_at timestamp NOT NULL DEFAULT now(),
    inserted_at timestamp NOT NULL DEFAULT now(),
    id uuid PRIMARY KEY DEFAULT gen_random_uuid()
);
ALTER TABLE realtime.messages ENABLE ROW LEVEL SECURITY;

CREATE FUNCTION realtime.topic() RETURNS text LANGUAGE sql STABLE
    RETURN nullif(current_setting('realtime.topic', true), '');

CREATE FUNCTION realtime.send(payload jsonb, event text, topic text, private boolean DEFAULT true)
RETURNS void LANGUAGE sql SECURITY DEFINER AS $$
    INSERT INTO realtime.messages (payload, event, topic, private, extension) VALUES ($1, $2, $3, $4, 'broadcast')
$$;

CREATE FUNCTION realtime.broadcast_changes(
    topic_name text, event_name text, operation text, table_name text, table_schema text,
    new record, old record, level text DEFAULT 'ROW'
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM realtime.send(
        jsonb_build_object('record', new, 'old_record', old, 'operation', operation,
                           'table', table_name, 'schema', table_schema),
        event_name, topic_name);
END $$;

CREATE TABLE supabase_functions.hooks (
    id bigserial PRIMARY KEY,
    hook_table_id integer NOT NULL,
    hook_name text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    request_id bigint
);

-- The trigger function of a database webhook. Its arguments: URL, method, headers, query, timeout.
CREATE FUNCTION supabase_functions.http_request() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    change jsonb := jsonb_build_object('type', TG_OP, 'table', TG_TABLE_NAME, 'schema', TG_TABLE_SCHEMA,
                                       'record', NEW, 'old_record', OLD);
BEGIN
    INSERT INTO supabase_functions.hooks (hook_table_id, hook_name, request_id)
    VALUES (TG_RELID, TG_NAME, net.enqueue(
        TG_ARGV[1], TG_ARGV[0], nullif(TG_ARGV[3], 'null')::jsonb, nullif(TG_ARGV[2], 'null')::jsonb,
        CASE WHEN TG_ARGV[1] = 'POST' THEN change END, nullif(TG_ARGV[4], 'null')::integer));
    RETURN NEW;
END $$;
