-- The unique indexes and exclusion constraints of the table $1. An expression has an empty name.
SELECT relname::text AS name,
       indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL AS is_arbiter,
       array_agg(coalesce(attname::text, '') ORDER BY place) AS columns,
       array_agg(coalesce('OPERATOR(' || oprnamespace::regnamespace || '.' || oprname || ')', '=') ORDER BY place)
           AS operators
FROM pg_index
JOIN pg_class ON pg_class.oid = indexrelid
CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
JOIN pg_opclass ON pg_opclass.oid = indclass[place]
LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[place])
-- Strategy 3 of a B-tree is equality.
LEFT JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
LEFT JOIN pg_operator ON pg_operator.oid = amopopr
WHERE indrelid = to_regclass($1) AND (indisunique OR indisexclusion)
GROUP BY 1, 2
ORDER BY 1
