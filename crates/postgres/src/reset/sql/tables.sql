-- Every table that holds rows of its own.
SELECT c.oid,
       format('%I.%I', n.nspname, c.relname) AS name,
       ARRAY(SELECT quote_ident(attname) FROM pg_attribute
             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
             ORDER BY attnum) AS columns,
       c.oid IN (SELECT inhrelid FROM pg_inherits) AS has_parent,
       c.relpersistence = 'u' AS is_unlogged,
       format('%s, %s, %s', c.relpages, c.reltuples, c.relallvisible) AS estimates,
       pg_relation_size(c.oid) > 1024 * 1024
           AND EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
           AS is_reference_data
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY c.oid
