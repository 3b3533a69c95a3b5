-- For each table in $1, text that changes with its columns, indexes and foreign keys; null if it does not exist.
-- Any change to a column gives its catalog row a new xmin. Foreign keys are found by their triggers, which,
-- unlike the constraints, are indexed by the table at either end.
SELECT relation::oid || ' ' || concat_ws(' ',
    ARRAY(SELECT xmin || format_type(atttypid, NULL) FROM pg_attribute
          WHERE attrelid = relation AND attnum > 0 ORDER BY attnum),
    ARRAY(SELECT indexrelid::text || indisvalid FROM pg_index WHERE indrelid = relation ORDER BY indexrelid),
    ARRAY(SELECT tgconstraint FROM pg_trigger WHERE tgrelid = relation ORDER BY tgconstraint))
FROM unnest($1) WITH ORDINALITY AS listed (name, place), to_regclass(name) AS relation
ORDER BY place
