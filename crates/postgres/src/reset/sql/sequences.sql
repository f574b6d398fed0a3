SELECT format('%I.%I', n.nspname, c.relname) AS name,
       c.relowner::regrole::text AS owner,
       s.seqcache > 1 AS cached,
       c.relpersistence = 'u' AS is_unlogged
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relpersistence <> 't'
ORDER BY c.oid
