-- The unique indexes and exclusion constraints of the table $1. An expression has an empty name.
SELECT relname::text AS name,
       indisunique AND indisvalid AND indimmediate AND indexprs IS NULL AS is_plain,
       indpred IS NOT NULL AS is_partial,
       (SELECT attname::text FROM pg_attribute
        WHERE attrelid = indrelid AND pg_get_expr(indpred, indrelid) = format('(%I IS NULL)', attname)) AS only_where_null,
       indisunique AND indisexclusion AS is_temporal,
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
                 AND amopmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')
LEFT JOIN pg_operator ON pg_operator.oid = amopopr
WHERE indrelid = to_regclass($1) AND (indisunique OR indisexclusion)
GROUP BY 1, 2, 3, 4, 5
ORDER BY 1
