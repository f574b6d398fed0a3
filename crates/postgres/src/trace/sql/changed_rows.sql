-- For each table and operation since $1: how many rows, the first five, and the table's columns.
WITH notes AS (
    SELECT *, num_nonnulls(old_row, new_row) > 0 AS is_row,
           row_number() OVER (PARTITION BY relid, operation ORDER BY at) AS place
    FROM information_schema.sandtest_rows WHERE at >= $1
)
SELECT coalesce((SELECT oid::regclass::text FROM pg_class WHERE oid = relid), 'a dropped table') AS name,
       operation,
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
GROUP BY relid, operation
ORDER BY min(at)
