SELECT /*+ SET_VAR(group_concat_max_len = 1000000) */
    CAST(c.table_name AS CHAR) AS name,
    CAST(GROUP_CONCAT(
        c.column_name, ' ', c.column_type, IF(c.is_nullable = 'YES', '?', ''),
        CASE c.column_key WHEN 'PRI' THEN ' pk' WHEN 'UNI' THEN ' unique' ELSE '' END,
        COALESCE((SELECT CONCAT(' → ', MIN(k.referenced_table_name))
                  FROM information_schema.key_column_usage AS k
                  WHERE (k.table_schema, k.table_name, k.column_name) = (c.table_schema, c.table_name, c.column_name)), '')
        ORDER BY c.ordinal_position SEPARATOR ', ') AS CHAR) AS `columns`,
    CAST(COALESCE((SELECT GROUP_CONCAT(t.trigger_name, ': ', t.action_timing, ' ', t.event_manipulation SEPARATOR '; ')
                   FROM information_schema.triggers AS t
                   WHERE t.event_object_schema = DATABASE() AND t.event_object_table = c.table_name), '') AS CHAR) AS `triggers`
FROM information_schema.columns AS c
WHERE c.table_schema = DATABASE()
GROUP BY c.table_name
ORDER BY c.table_name
