-- What each source table has sent to a sink. Records carry no DDL, so this is how a dropped column, a partition or a
-- renamed table is recognised.
CREATE TABLE deltafan.source_states (
    pipeline        text      NOT NULL,
    sink            text      NOT NULL,
    source_table    text      NOT NULL,
    target_table    text      NOT NULL,
    -- The other names under which a router has delivered the table.
    aliases         text[]    NOT NULL DEFAULT '{}',
    -- Whether the sink created the target.
    is_created      boolean   NOT NULL DEFAULT false,
    -- Whether the target had rows before this record began.
    had_rows        boolean   NOT NULL DEFAULT false,
    -- Whether a change has come since the latest snapshot.
    has_streamed    boolean   NOT NULL DEFAULT false,
    -- Every column that was ever sent, when it first was, and whether it ever was outside a snapshot.
    column_names    text[]    NOT NULL DEFAULT '{}',
    column_since    text[]    NOT NULL DEFAULT '{}',
    column_streamed boolean[] NOT NULL DEFAULT '{}',
    -- The latest snapshot, and a checksum of its rows so far.
    snapshot_lsn    bigint,
    snapshot_rows   bigint    NOT NULL DEFAULT 0,
    snapshot_sum    bigint[]  NOT NULL DEFAULT '{}',
    -- Set once the table's rows were removed as a second copy of this source table's.
    partition_of    text,
    -- For the operator to set: the table is not partitioned, no partition, and was not renamed.
    is_ordinary     boolean   NOT NULL DEFAULT false,
    PRIMARY KEY (pipeline, sink, source_table)
);

-- Every role that could run a sink before can still do so, whichever of them upgrades the schema.
DO $$
DECLARE
    writer text;
BEGIN
    FOR writer IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = 'deltafan.table_sources'::regclass AND privilege_type = 'INSERT'
    LOOP
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON deltafan.source_states TO ' || writer;
    END LOOP;
END $$;
