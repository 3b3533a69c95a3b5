-- The tables of the database $4, other than the source $3, whose targets have the same columns as its target $5 and
-- share no rows with it. With $6, only those whose names begin that one, and that have had no change since a snapshot.
-- A table without a state is one that an older release wrote.
WITH candidate AS MATERIALIZED (
    SELECT registered.source_table, to_regclass(registered.target_table) AS relation,
           state.source_table IS NULL OR state.had_rows OR state.snapshot_lsn IS NOT NULL AS is_complete
    FROM deltafan.table_sources AS registered
    LEFT JOIN deltafan.source_states AS state
           ON (state.pipeline, state.sink, state.source_table) = ($1, $2, registered.source_table)
    WHERE starts_with(registered.source_table, $4) AND registered.source_table <> $3
      AND coalesce(state.target_table = registered.target_table AND NOT state.is_ordinary, true)
      AND ($6::text IS NULL OR (starts_with($6, split_part(registered.source_table, '/', 4))
                                AND NOT coalesce(state.has_streamed AND state.snapshot_lsn IS NOT NULL, false)))
    -- With a schema for each tenant there may be thousands. Those of the same schema come first.
    ORDER BY split_part(registered.source_table, '/', 3) <> split_part($3, '/', 3), 1
    LIMIT 1000
), columns AS (
    SELECT attrelid, array_agg(concat_ws(' ', attname, atttypid, attcollation) ORDER BY attname) AS columns
    FROM pg_attribute
    WHERE attrelid IN (SELECT relation FROM candidate UNION SELECT to_regclass($5)) AND attnum > 0 AND NOT attisdropped
    GROUP BY attrelid
)
SELECT source_table, nspname::text, relname::text, is_complete
FROM candidate
JOIN columns AS theirs ON theirs.attrelid = relation
JOIN columns AS own ON own.attrelid = to_regclass($5) AND own.columns = theirs.columns
JOIN pg_class ON pg_class.oid = relation
JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation)
  AND coalesce(pg_partition_root(relation), relation) <> coalesce(pg_partition_root(own.attrelid), own.attrelid)
ORDER BY is_complete DESC, source_table
LIMIT 20
