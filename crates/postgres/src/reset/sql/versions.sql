-- For each table in $1, a text that TRUNCATE, CLUSTER and VACUUM change, or null if the table is
-- marked as written to. $2 is how the path of a mark begins.
SELECT ARRAY(
    SELECT (SELECT concat_ws(' ', xmin, relpages, reltuples, relallvisible,
                             pg_stat_get_vacuum_count(oid), pg_stat_get_autovacuum_count(oid))
            FROM pg_class
            WHERE oid = relid AND coalesce((pg_stat_file($2::text || relid, true)).size, 0) = 0)
    FROM unnest($1::oid[]) AS relid)
