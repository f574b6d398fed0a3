-- For each table, operation and cause since $1: how many rows, the first five, and the table's columns.
WITH notes AS (
    SELECT *, num_nonnulls(old_row, new_row) > 0 AS is_row,
           row_number() OVER (PARTITION BY relid, operation, is_cascade, functions ORDER BY at) AS place
    FROM information_schema.sandtest_rows WHERE at BETWEEN $1 AND pg_catalog.clock_timestamp()
)
SELECT coalesce((SELECT oid::regclass::text FROM pg_class WHERE oid = relid), 'a dropped table') AS name,
       operation,
       CASE
           -- The keys that can have cascaded are those to a table that has changed.
           WHEN is_cascade THEN concat('a cascade', (
               SELECT ' from ' || string_agg(DISTINCT confrelid::regclass::text, ' or ')
               FROM pg_constraint
               WHERE conrelid = relid AND EXISTS (
                   SELECT FROM notes AS parent WHERE parent.relid = confrelid AND CASE parent.operation
                       WHEN 'DELETE' THEN confdeltype IN ('c', 'n', 'd')
                       WHEN 'UPDATE' THEN confupdtype IN ('c', 'n', 'd') END)))
           -- The innermost trigger function counts. Of the triggers that share it, those of changed tables come first.
           WHEN functions IS NOT NULL THEN coalesce((
               SELECT 'trigger ' || string_agg(name, ' or ' ORDER BY name)
               FROM (SELECT format('%I on %s', tgname, tgrelid::regclass) AS name,
                            array_position(functions, proname::text) AS depth,
                            tgrelid IN (SELECT other.relid FROM notes AS other) AS has_changed
                     FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
                     WHERE proname = ANY (functions)) AS triggers
               GROUP BY depth, has_changed ORDER BY depth, has_changed DESC LIMIT 1), 'a trigger')
       END AS cause,
       count(*) FILTER (WHERE is_row) AS count,
       NOT bool_and(is_row) AS count_is_partial,
       coalesce(array_agg(old_row ORDER BY place) FILTER (WHERE is_row AND place <= 5), '{}') AS old_rows,
       coalesce(array_agg(new_row ORDER BY place) FILTER (WHERE is_row AND place <= 5), '{}') AS new_rows,
       (SELECT coalesce(json_agg(json_build_object(
                   'name', attname,
                   'kind', CASE WHEN attgenerated = 'v' THEN 'virtual'
                                WHEN typcategory = 'B' THEN 'boolean'
                                WHEN typcategory = 'N' OR typname IN ('json', 'jsonb') THEN 'json'
                                ELSE 'text' END,
                   'is_key', EXISTS (SELECT FROM pg_index
                                     WHERE indrelid = relid AND indisprimary AND attnum = ANY (indkey))
               ) ORDER BY attnum), '[]')
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = relid AND attnum > 0) AS columns
FROM notes
GROUP BY relid, operation, is_cascade, functions
ORDER BY min(at)
