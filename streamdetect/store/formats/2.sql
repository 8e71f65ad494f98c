-- Work of several commits that has begun and not ended. A stream's batches from `first_seq` on are not stored yet,
-- and go if the work fails. If the stream is not defined, all its data goes, and if it was `deleted`, its alerts too.
CREATE TABLE unfinished (
    stream TEXT PRIMARY KEY,
    first_seq INTEGER NOT NULL,
    deleted INTEGER NOT NULL
) WITHOUT ROWID;

-- A bit for each record that was not backfill; empty if none was backfill. Null if all were, or if it is not known.
ALTER TABLE batches ADD COLUMN live BLOB;

CREATE VIEW stored_batches AS SELECT * FROM batches WHERE first_seq < coalesce(
    (SELECT unfinished.first_seq FROM unfinished WHERE unfinished.stream = batches.stream), 9223372036854775807
);
