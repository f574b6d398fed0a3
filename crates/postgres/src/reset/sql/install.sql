-- What the quick reset adds to the database, besides one trigger on each table. Dumps, drift checks
-- and cleaners leave this schema out.
DROP FUNCTION IF EXISTS information_schema.sandtest_mark CASCADE;

-- A mark is a file, so that it outlasts a rollback, whose dead rows decide where later rows go.
CREATE FUNCTION information_schema.sandtest_mark() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF coalesce((pg_catalog.pg_stat_file(TG_ARGV[0], true)).size, 0) = 0 THEN
        EXECUTE pg_catalog.format('COPY (SELECT 1) TO %L', TG_ARGV[0]);
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    RETURN NEW;
END $$;
