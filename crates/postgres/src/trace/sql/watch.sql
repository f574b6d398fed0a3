DO $$
DECLARE
    relation regclass;
    statement text := 'CREATE TRIGGER %s AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW %s '
                      'EXECUTE FUNCTION information_schema.sandtest_note_row(%s)';
BEGIN
    FOR relation IN
        SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't'
            AND relnamespace <> ALL ('{pg_catalog, information_schema}'::regnamespace[])
            AND oid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = 'sandtest_trace')
    LOOP
        -- A cascade's triggers fire with those of the statement that caused it. Only WHEN is evaluated early
        -- enough to tell them apart.
        IF EXISTS (SELECT FROM pg_constraint WHERE conrelid = relation AND contype = 'f'
                   AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))) THEN
            EXECUTE format(statement, 'sandtest_trace', relation, 'WHEN (pg_trigger_depth() = 0)', '');
            EXECUTE format(statement, 'sandtest_trace_nested', relation, 'WHEN (pg_trigger_depth() > 0)', 'nested');
        ELSE
            EXECUTE format(statement, 'sandtest_trace', relation, '', '');
        END IF;
    END LOOP;
END $$;

-- Dumps and information_schema leave internal triggers out.
UPDATE pg_trigger SET tgisinternal = true WHERE tgname IN ('sandtest_trace', 'sandtest_trace_nested') AND NOT tgisinternal;
