-- A fingerprint of each thing that no trigger sees, but for the catalogs that the caller adds.
-- A reset itself rewrites the rows of tables, indexes and sequences, so those count by their contents.
SELECT 'pg_class', sum(hashtext(CASE
    WHEN oid < 16384 THEN xmin::text
    WHEN relkind IN ('r', 'i', 't', 'S') THEN concat_ws(' ',
        oid, relname, relnamespace, reloftype, relowner, relam, reltablespace, reltoastrelid, relpersistence,
        relnatts, relchecks, relhasrules, relhastriggers, relrowsecurity, relforcerowsecurity, relreplident,
        relispartition, relacl, reloptions)
    ELSE concat_ws(' ', xmin, relpages, reltuples) END))::text
FROM pg_class
UNION ALL
SELECT 'pg_sequence', sum(hashtext(pg_sequence::text))::text FROM pg_sequence
UNION ALL
-- The schemas of temporary objects stay once they are empty.
SELECT 'pg_namespace', concat(count(*), '/', sum(xmin::text::int8))
FROM pg_namespace WHERE NOT (nspname ^@ 'pg_temp_' OR nspname ^@ 'pg_toast_temp_')
UNION ALL
SELECT 'ALTER SYSTEM changed a setting', pg_read_file('postgresql.auto.conf')
UNION ALL
SELECT 'a prepared transaction is pending', count(*)::text FROM pg_prepared_xact()
UNION ALL
SELECT 'a replication slot was created', count(*)::text FROM pg_get_replication_slots()
UNION ALL
SELECT 'another database was used', sum(pg_stat_get_db_sessions(oid))::text
FROM pg_database WHERE datname <> current_database()
