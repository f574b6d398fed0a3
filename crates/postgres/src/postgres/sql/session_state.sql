-- A text that differs after a change to who may connect, and to what a new session starts with.
SELECT concat_ws(' ', count(*), sum(xmin::text::int8), pg_read_file('postgresql.auto.conf'))
FROM (SELECT xmin FROM pg_authid UNION ALL SELECT xmin FROM pg_auth_members
      UNION ALL SELECT xmin FROM pg_database UNION ALL SELECT xmin FROM pg_db_role_setting
      UNION ALL SELECT xmin FROM pg_event_trigger) AS versions
