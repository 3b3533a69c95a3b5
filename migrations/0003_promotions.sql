-- The sinks whose replicas have been promoted. Neither they nor any other sink may write these tables again.
CREATE TABLE deltafan.promotions (
    pipeline      text        NOT NULL,
    sink          text        NOT NULL,
    target_tables text[]      NOT NULL,
    promoted_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, sink)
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
        EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON deltafan.promotions TO ' || writer;
    END LOOP;
END $$;
