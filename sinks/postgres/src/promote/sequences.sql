-- The sequences that fill the columns of the table $1.
SELECT DISTINCT attname::text, format('%I.%I', nspname, relname)
FROM pg_attribute
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
CROSS JOIN LATERAL (
    SELECT refobjid FROM pg_depend WHERE (classid, objid) = (pg_attrdef.tableoid, pg_attrdef.oid)
    UNION
    SELECT objid FROM pg_depend WHERE (refobjid, refobjsubid) = (attrelid, attnum) AND classid = 'pg_class'::regclass
) AS used (relation)
JOIN pg_sequence ON seqrelid = relation
JOIN pg_class ON pg_class.oid = relation
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
