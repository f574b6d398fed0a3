-- Other clients' transactions that began by $1, or by now, and their connections to other databases.
SELECT xact_start, query, (SELECT datname::text FROM pg_database WHERE oid = datid AND datname <> current_database())
FROM pg_stat_get_activity(NULL)
WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
  AND (xact_start <= coalesce($1, now())
       OR datid <> (SELECT oid FROM pg_database WHERE datname = current_database()))
ORDER BY xact_start
