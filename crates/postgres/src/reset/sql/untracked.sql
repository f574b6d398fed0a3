-- A fingerprint of each thing that can change without firing a trigger of ours.
SELECT 'a role changed', concat(count(*), '/', sum(xmin::text::int8))
FROM (SELECT xmin FROM pg_authid UNION ALL SELECT xmin FROM pg_auth_members
      UNION ALL SELECT xmin FROM pg_parameter_acl) AS versions
UNION ALL
SELECT 'a database or its settings changed', concat(count(*), '/', sum(xmin::text::int8))
FROM (SELECT xmin FROM pg_database UNION ALL SELECT xmin FROM pg_db_role_setting
      UNION ALL SELECT xmin FROM pg_tablespace UNION ALL SELECT xmin FROM pg_shdescription) AS versions
UNION ALL
SELECT 'a large object changed', concat(count(*), '/', sum(xmin::text::int8))
FROM (SELECT xmin FROM pg_largeobject_metadata UNION ALL SELECT xmin FROM pg_largeobject) AS versions
UNION ALL
SELECT 'an event trigger changed', concat(count(*), '/', sum(xmin::text::int8)) FROM pg_event_trigger
UNION ALL
-- Objects that are newer than ours are temporary, or have been marked as DDL.
SELECT 'objects changed their owner', sum(refobjid::int8)::text
FROM pg_shdepend WHERE deptype = 'o' AND objid < 'sandtest.marks'::regclass
UNION ALL
SELECT 'ALTER SYSTEM changed a setting', pg_read_file('postgresql.auto.conf')
UNION ALL
SELECT 'a prepared transaction is pending', count(*)::text FROM pg_prepared_xact()
UNION ALL
SELECT 'another database was used', sum(pg_stat_get_db_sessions(oid))::text
FROM pg_database WHERE datname <> current_database()
