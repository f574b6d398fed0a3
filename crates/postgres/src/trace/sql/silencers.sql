-- A setting of a role or database with which a session leaves no sign of a statement in the log.
SELECT split_part(setting, '=', 1) FROM pg_db_role_setting, unnest(setconfig) AS setting
WHERE setting ~* '^log_(duration=(of|f|n|0)|min_(messages|error_statement)=(log|fatal|panic))'
LIMIT 1
