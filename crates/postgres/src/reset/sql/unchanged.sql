-- A text that differs after any change to the server, but for the positions of sequences. It is null
-- while a change may be under way.
SELECT concat_ws(' ',
    -- Every write to a table or a catalog takes a transaction id, in any database and even if it is rolled back.
    pg_current_snapshot(),
    pg_read_file('postgresql.auto.conf'),
    ARRAY(SELECT slot::text FROM pg_get_replication_slots() AS slot),
    ARRAY(SELECT transaction FROM pg_prepared_xact()),
    ARRAY(SELECT (classid, objid, pid)::text FROM pg_lock_status() WHERE locktype = 'advisory' ORDER BY 1),
    (SELECT sum(pg_stat_get_vacuum_count(oid)) FROM pg_class WHERE relkind IN ('r', 'm')),
    (SELECT sum(pg_stat_get_db_sessions(oid)) FROM pg_database WHERE datname <> current_database()))
WHERE NOT EXISTS (
    SELECT FROM pg_stat_activity
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
      AND (xact_start IS NOT NULL OR datname <> current_database()))
