-- What the tables $1 and the objects ($5, $6) consist of and depend on, as catalog and id.
-- The hidden columns are those named $3 of the tables $2.
-- Left out are other tables, foreign keys to any but $4, and all that reads a hidden column but for its primary key.
WITH RECURSIVE hidden AS (
    SELECT attrelid, attnum FROM unnest($2::bigint[], $3::text[]) AS named (relation, name)
    JOIN pg_attribute ON (attrelid, attname) = (relation::oid, name::name)
), left_out (catalog, id) AS (
    SELECT 'pg_class'::regclass::oid, oid FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND oid::bigint <> ALL ($1)
    UNION ALL
    SELECT 'pg_constraint'::regclass, oid FROM pg_constraint WHERE contype = 'f' AND confrelid::bigint <> ALL ($4)
    UNION ALL
    SELECT classid, objid FROM pg_depend JOIN hidden ON (refobjid, refobjsubid) = (attrelid, attnum)
    WHERE refclassid = 'pg_class'::regclass AND objsubid = 0 AND objid::bigint <> ALL ($1)
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE (tableoid, oid, contype) = (classid, objid, 'p'))
), edge AS MATERIALIZED (
    SELECT * FROM (
        SELECT classid AS from_catalog, objid AS from_id, refclassid AS catalog, refobjid AS id FROM pg_depend
        WHERE NOT EXISTS (SELECT FROM hidden WHERE (objid, objsubid) = (attrelid, attnum) AND classid = 'pg_class'::regclass)
        UNION ALL
        SELECT refclassid, refobjid, classid, objid FROM pg_depend
        WHERE deptype IN ('a', 'i')
          AND classid = ANY ('{pg_class,pg_constraint,pg_attrdef,pg_type,pg_statistic_ext}'::regclass[])
    ) AS either_way
    WHERE NOT EXISTS (SELECT FROM left_out WHERE (left_out.catalog, left_out.id) = (either_way.catalog, either_way.id))
), needed (catalog, id) AS (
    SELECT 'pg_class'::regclass::oid, unnest($1)::oid
    UNION
    SELECT unnest($5)::oid, unnest($6)::oid
    UNION
    SELECT edge.catalog, edge.id FROM needed JOIN edge ON (from_catalog, from_id) = (needed.catalog, needed.id)
)
SELECT catalog::bigint, id::bigint FROM needed
