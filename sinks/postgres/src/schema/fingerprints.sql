-- For each named table, text that changes with its columns, indexes, rules, triggers and foreign keys; null if
-- there is none. Any change to a column gives its catalog row a new xmin. Foreign keys are found by their triggers,
-- which, unlike the constraints, are indexed by the table at either end.
SELECT relation::oid || ' ' || concat_ws(' ',
    ARRAY(SELECT xmin || format_type(atttypid, NULL) FROM pg_attribute
          WHERE attrelid = relation AND attnum > 0 ORDER BY attnum),
    ARRAY(SELECT indexrelid::text || indisvalid FROM pg_index WHERE indrelid = relation ORDER BY indexrelid),
    EXISTS (SELECT FROM pg_rewrite WHERE ev_class = relation),
    ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = relation ORDER BY tgconstraint))
FROM unnest($1) WITH ORDINALITY AS listed (name, place), to_regclass(name) AS relation
ORDER BY place
