-- The tables that watch.sql did not see.
SELECT oid::regclass::text FROM pg_class
WHERE relkind = 'r' AND relpersistence <> 't'
  AND relnamespace <> ALL ('{pg_catalog, information_schema}'::regnamespace[])
  AND oid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = 'sandtest_trace')
ORDER BY oid
