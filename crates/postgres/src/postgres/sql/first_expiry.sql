-- Gives a query for the seconds until the first time in any row that lies ahead, or null if no column holds times.
SELECT 'SET LOCAL lock_timeout = 1000; SELECT extract(epoch FROM min(first) - now()) FROM (' || string_agg(
    format('SELECT min(%1$I)::timestamptz FROM ONLY %2$s WHERE %1$I > now() AND isfinite(%1$I)', attname, attrelid::regclass),
    ' UNION ALL '
) || ') AS columns (first)'
FROM pg_attribute
JOIN pg_class c ON c.oid = attrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE atttypid IN ('timestamp'::regtype, 'timestamptz'::regtype) AND NOT attisdropped
    AND c.oid >= 16384 AND c.relkind = 'r' AND n.nspname !~ '^(sandtest|pg_)'
