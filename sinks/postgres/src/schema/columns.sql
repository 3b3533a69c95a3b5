-- The columns of the table $1, each followed through its domains and its array down to the base type.
WITH RECURSIVE layer AS (
    SELECT attnum, 0 AS depth, atttypid AS type, atttypmod AS modifier, false AS is_array, false AS is_domain
    FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, depth + 1,
           CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
           CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END,
           is_array OR typtype <> 'd',
           is_domain OR typtype = 'd'
    FROM layer JOIN pg_type ON pg_type.oid = layer.type
    WHERE typtype = 'd' OR (typinput = 'array_in'::regproc AND NOT is_array)
)
SELECT DISTINCT ON (attnum)
       attname::text AS name,
       format_type(atttypid, atttypmod) AS declared,
       base.typname::text AS base_name,
       format_type(base.oid, -1) AS base,
       base.typnamespace = 'pg_catalog'::regnamespace AS is_builtin,
       modifier, is_array, is_domain,
       attnotnull AS not_null,
       (SELECT attnum = ANY (indkey[:indnkeyatts - 1]) FROM pg_index
        WHERE indrelid = attrelid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1) IS TRUE AS is_in_key,
       attidentity <> '' OR EXISTS (
           SELECT FROM pg_index WHERE indrelid = attrelid AND (indisprimary OR indisreplident) AND attnum = ANY (indkey)
       ) AS is_identifying,
       atthasdef OR attidentity <> '' OR own.typdefault IS NOT NULL AS has_default,
       EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic) AS has_loose_collation,
       attgenerated <> '' AS is_generated,
       attidentity = 'a' AS is_always_identity
FROM layer
JOIN pg_attribute USING (attnum)
JOIN pg_type AS base ON base.oid = layer.type
JOIN pg_type AS own ON own.oid = atttypid
WHERE attrelid = to_regclass($1)
ORDER BY attnum, depth DESC
