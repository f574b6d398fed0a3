-- What the quick reset adds to the database, besides one trigger on each table.
DROP SCHEMA IF EXISTS sandtest CASCADE;
CREATE SCHEMA sandtest;

-- Neither table has a key or a sequence: the app's transactions must not wait for each other
-- here, and lastval() must stay theirs.
CREATE UNLOGGED TABLE sandtest.marks (relid oid, ddl text);
CREATE UNLOGGED TABLE sandtest.row_log (relid oid, added boolean, place tid, creator xid, old_row text);

CREATE FUNCTION sandtest.mark() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO sandtest.marks VALUES (TG_RELID);
    RETURN NULL;
END $$;

-- A version of a row is known by its place and the transaction that created it, so no key is needed.
CREATE FUNCTION sandtest.log_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog SET DateStyle = ISO SET IntervalStyle = postgres
    SET extra_float_digits = 3 SET lc_monetary = 'C' AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        INSERT INTO sandtest.row_log VALUES (TG_RELID, false, OLD.ctid, OLD.xmin, format('%s', OLD));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO sandtest.row_log VALUES (TG_RELID, true, NEW.ctid, NEW.xmin);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION sandtest.mark_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog AS $$
BEGIN
    IF session_user = 'sandtest' THEN
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        INSERT INTO sandtest.marks
        SELECT 0, concat_ws(' ', TG_TAG, object_identity) FROM pg_event_trigger_dropped_objects()
        WHERE original AND NOT is_temporary LIMIT 1;
    ELSE
        INSERT INTO sandtest.marks
        SELECT 0, concat_ws(' ', TG_TAG, object_identity) FROM pg_event_trigger_ddl_commands()
        WHERE schema_name IS DISTINCT FROM 'pg_temp' LIMIT 1;
    END IF;
END $$;

CREATE EVENT TRIGGER sandtest_ddl ON ddl_command_end EXECUTE FUNCTION sandtest.mark_ddl();
CREATE EVENT TRIGGER sandtest_drop ON sql_drop EXECUTE FUNCTION sandtest.mark_ddl();
ALTER EVENT TRIGGER sandtest_ddl ENABLE ALWAYS;
ALTER EVENT TRIGGER sandtest_drop ENABLE ALWAYS;
