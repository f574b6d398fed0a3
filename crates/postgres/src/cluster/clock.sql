-- Gives whether the catalog holds a time, the pattern of a time in a row, and the tables to search with
-- it. $1 names the tables to leave out. Objects that a user creates have OIDs from 16384.
WITH pattern AS (
    -- A number that starts with a nearby year, or that counts seconds or less since 1970.
    SELECT '(?<![0-9])(' || string_agg(
        to_char(moment, 'YYYY') || '|' || left(extract(epoch FROM moment)::text, 2) || '[0-9]{8}', '|'
    ) || ')|[0-9]{4}-[0-9]{2}-[0-9]{2}' AS recent
    FROM generate_series(now() - interval '1 year', now() + interval '1 year', interval '1 year') AS moment
), relation AS (
    SELECT c.oid, c.relname, c.relkind, c.relispopulated, c.relpartbound, n.nspname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid >= 16384 AND n.nspname !~ '^(sandtest|pg_)'
), definition (text) AS (
    SELECT concat_ws(' ', relname, pg_get_expr(relpartbound, oid)) FROM relation
    UNION ALL SELECT pg_get_viewdef(oid) FROM relation WHERE relkind IN ('v', 'm')
    UNION ALL SELECT pg_get_indexdef(oid) FROM relation WHERE relkind IN ('i', 'I')
    UNION ALL SELECT concat_ws(' ', attname, attmissingval) FROM pg_attribute WHERE attrelid IN (SELECT oid FROM relation)
    UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
    UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE oid >= 16384
    UNION ALL SELECT concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy
    UNION ALL SELECT concat_ws(' ', proname, prosrc, pg_get_function_sqlbody(oid)) FROM pg_proc WHERE oid >= 16384
        AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
    UNION ALL SELECT concat_ws(' ', start_value, last_value) FROM pg_sequences
    UNION ALL SELECT nspname::text FROM pg_namespace
    UNION ALL SELECT enumlabel::text FROM pg_enum
    UNION ALL SELECT setconfig::text FROM pg_db_role_setting
    UNION ALL SELECT rolvaliduntil::text FROM pg_roles
)
SELECT
    EXISTS (SELECT FROM definition WHERE text ~ recent),
    recent || '|[0-9]{2}:[0-9]{2}:[0-9]{2}',
    ARRAY(
        SELECT format('%I.%I', nspname, relname) FROM relation
        WHERE relkind IN ('r', 'm') AND relispopulated AND relname <> ALL ($1)
    )
FROM pattern
