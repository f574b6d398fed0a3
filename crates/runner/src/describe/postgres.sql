-- The app's own tables come first, since a long list is cut at its end.
SELECT class.oid::regclass::text AS name,
       (SELECT coalesce(string_agg(concat(
                   quote_ident(attname), ' ',
                   CASE WHEN typtype = 'e'
                        THEN (SELECT string_agg(quote_literal(enumlabel), '|' ORDER BY enumsortorder)
                              FROM pg_enum WHERE enumtypid = atttypid)
                        WHEN typcategory = 'A' THEN format_type(atttypid, NULL)
                        ELSE typname END,
                   CASE WHEN NOT attnotnull THEN '?' END,
                   (SELECT string_agg(CASE contype
                               WHEN 'p' THEN ' pk'
                               WHEN 'u' THEN ' unique'
                               ELSE concat(' → ', confrelid::regclass,
                                           CASE confdeltype WHEN 'c' THEN ' on delete cascade'
                                                            WHEN 'n' THEN ' on delete set null' END)
                           END, '' ORDER BY contype DESC)
                    FROM pg_constraint
                    WHERE conrelid = class.oid AND attnum = ANY (conkey)
                      AND (contype IN ('p', 'f') OR (contype = 'u' AND cardinality(conkey) = 1)))
               ), ', ' ORDER BY attnum), '')
        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped) AS columns,
       (SELECT coalesce(string_agg(format('%s: %s %s()', tgname,
                   substring(pg_get_triggerdef(pg_trigger.oid) FROM ' ((?:BEFORE|AFTER|INSTEAD OF) .*) ON '),
                   tgfoid::regproc), '; ' ORDER BY tgname), '')
        FROM pg_trigger WHERE tgrelid = class.oid AND NOT tgisinternal) AS triggers
FROM pg_class AS class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm') AND NOT relispartition
  AND nspname !~ '^(pg_.*|information_schema|sandtest)$'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = class.oid AND deptype = 'e')
ORDER BY nspname ~ '^(auth|storage|realtime|vault|extensions|cron|net|supabase_.*)$',
         relname ~* '(migrations?|_lock|_version|_schema_history)$', 1
