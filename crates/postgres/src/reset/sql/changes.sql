-- The tables that were written to, given all tables ($1) and their files when last seen ($2).
-- `logged` counts the row log's entries, and is null if the log is not the whole story.
SELECT relid, min(ddl), CASE WHEN bool_and(from_log) THEN count(*) END AS logged
FROM (
    SELECT relid, ddl, false FROM sandtest.marks
    UNION ALL
    SELECT relid, NULL, true FROM sandtest.row_log
    UNION ALL
    -- TRUNCATE, CLUSTER and VACUUM FULL give a table a new file.
    SELECT relid, NULL, false FROM unnest($1::oid[], $2::oid[]) AS known (relid, file)
    WHERE pg_relation_filenode(relid) IS DISTINCT FROM file
) AS changes (relid, ddl, from_log)
GROUP BY relid
