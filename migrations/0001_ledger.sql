-- How far each sink has come. A row moves in the transaction that writes the changes before it.
CREATE TABLE deltafan.checkpoints (
    pipeline    text        NOT NULL,
    sink        text        NOT NULL,
    topic       text        NOT NULL,
    partition   integer     NOT NULL,
    -- Grows with each claim, so that a worker that lost the partition cannot commit.
    epoch       bigint      NOT NULL,
    next_offset bigint      NOT NULL,
    -- The furthest that any batch has come. After a rewind, rows may be newer than the records before it.
    read_until  bigint      NOT NULL DEFAULT 0,
    state       text        NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, sink, topic, partition)
) WITH (fillfactor = 50);

-- The dead letters that may still be replayed, because nothing newer has been written over them.
CREATE TABLE deltafan.letter_notes (
    pipeline        text    NOT NULL,
    sink            text    NOT NULL,
    topic           text    NOT NULL,
    partition       integer NOT NULL,
    record_offset   bigint  NOT NULL,
    -- Orders the letters of one key, also after the key has moved to another partition.
    sequence        bigint  GENERATED ALWAYS AS IDENTITY,
    -- Null for a record that could not be decoded.
    source_table    text,
    -- Null without a key.
    key_digest      bytea,
    -- For a record of an unknown table: the tables of its partition that were truncated after it.
    truncated_since text[]  NOT NULL DEFAULT '{}',
    -- Set by a rewind: records before this offset may have made the letter obsolete without being applied.
    doubtful_until  bigint,
    -- Whether a rewind has put the record ahead of the checkpoint. Earlier records then take no notice of the note.
    is_ahead        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (pipeline, sink, topic, partition, record_offset)
);
CREATE INDEX ON deltafan.letter_notes (pipeline, sink, source_table, key_digest);
CREATE INDEX ON deltafan.letter_notes (pipeline, sink, topic, partition, record_offset) WHERE is_ahead;

-- What the delete of a key change removed, for the insert that leaves out its large values.
CREATE TABLE deltafan.moved_rows (
    pipeline     text        NOT NULL,
    sink         text        NOT NULL,
    key_change   text        NOT NULL,
    column_names text[]      NOT NULL,
    cells        text[]      NOT NULL,
    kept_at      timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pipeline, sink, key_change)
);
CREATE INDEX ON deltafan.moved_rows (pipeline, sink, kept_at);

-- Which source tables write to which table, so that two never merge by accident.
CREATE TABLE deltafan.table_sources (
    target_table text NOT NULL,
    source_table text NOT NULL,
    PRIMARY KEY (target_table, source_table)
);
