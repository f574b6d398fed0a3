DO $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN
        SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'
            AND relnamespace <> ALL ('{pg_catalog, information_schema}'::regnamespace[])
            AND oid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = 'sandtest_trace')
    LOOP
        EXECUTE format('CREATE TRIGGER sandtest_trace AFTER INSERT OR UPDATE OR DELETE ON %s '
                       'FOR EACH ROW EXECUTE FUNCTION information_schema.sandtest_note_row()', relation);
    END LOOP;
END $$;

-- Dumps and information_schema leave internal triggers out.
UPDATE pg_trigger SET tgisinternal = true WHERE tgname = 'sandtest_trace' AND NOT tgisinternal;
