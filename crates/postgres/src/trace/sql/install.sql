-- Dumps, drift checks and cleaners leave this schema out.

-- The table has no key and no sequence: the app's transactions must not wait for each other here, and lastval() must
-- stay theirs. A note with neither row says that later changes of its kind were not noted.
CREATE UNLOGGED TABLE information_schema.sandtest_rows (
    at timestamptz, relid oid, operation text, old_row text, new_row text,
    is_cascade boolean, functions text[]);

-- A bulk load pays little after its first 1,000 rows. The count is a setting that ends with the transaction.
CREATE FUNCTION information_schema.sandtest_note_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    counter text := pg_catalog.concat('sandtest.', TG_OP, TG_RELID);
    call_stack text;
    functions text[];
    noted int := coalesce(nullif(pg_catalog.current_setting(counter, true), ''), '0');
BEGIN
    IF noted > 1000 OR pg_catalog.current_setting('application_name') = 'sandtest' THEN
        RETURN NULL;
    END IF;
    counter := pg_catalog.set_config(counter, (noted + 1)::text, true);
    IF pg_catalog.pg_trigger_depth() > 1 THEN
        GET DIAGNOSTICS call_stack = PG_CONTEXT;
        functions := ARRAY(SELECT name[1] FROM pg_catalog.regexp_matches(
            call_stack, '^PL/pgSQL function (?:\S+\.)?"?([^."]+)"?\(\) line', 'gn') AS name OFFSET 1);
    END IF;
    INSERT INTO information_schema.sandtest_rows VALUES (
        pg_catalog.clock_timestamp(), TG_RELID, TG_OP,
        CASE WHEN noted < 1000 AND TG_OP <> 'INSERT' THEN pg_catalog.substr(pg_catalog.concat(OLD), 1, 32768) END,
        CASE WHEN noted < 1000 AND TG_OP <> 'DELETE' THEN pg_catalog.substr(pg_catalog.concat(NEW), 1, 32768) END,
        TG_NARGS > 0 AND functions IS NULL, functions);
    RETURN NULL;
END $$;

CREATE FUNCTION information_schema.sandtest_forget_rows(mebibytes int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.pg_table_size('information_schema.sandtest_rows') > mebibytes * 1024 * 1024 THEN
        LOCK information_schema.sandtest_rows NOWAIT;
        TRUNCATE information_schema.sandtest_rows;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    -- The app is writing, and must not wait for us. There will be another time.
END $$;
