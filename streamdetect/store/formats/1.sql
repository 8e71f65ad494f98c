-- A stream's row outlives it, with `settings` null, so that a new stream of that name gets a new generation.
CREATE TABLE streams (
    name TEXT PRIMARY KEY,
    generation INTEGER NOT NULL,
    settings BLOB,
    schema BLOB,
    signature TEXT NOT NULL,  -- of the layout of the snapshots
    kept_from INTEGER NOT NULL  -- the seq of the oldest record that retention has left
) WITHOUT ROWID;

-- The log: `batches` and `changes`, ordered by seq. A change comes before the record of its seq.
CREATE TABLE batches (
    stream TEXT NOT NULL,
    first_seq INTEGER NOT NULL,
    count INTEGER NOT NULL,
    arrived REAL NOT NULL,
    earliest INTEGER,
    latest INTEGER,
    records BLOB NOT NULL,
    traces BLOB NOT NULL,
    PRIMARY KEY (stream, first_seq)
);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    change BLOB NOT NULL
);
CREATE INDEX changes_by_stream ON changes (stream);

-- `tier` is 'live' for the checkpoint that a restart loads, and 'base' for the one before the oldest record kept.
CREATE TABLE checkpoints (
    stream TEXT NOT NULL,
    tier TEXT NOT NULL,
    mark BLOB NOT NULL,
    PRIMARY KEY (stream, tier)
);
CREATE TABLE snapshots (
    stream TEXT NOT NULL,
    tier TEXT NOT NULL,
    key BLOB NOT NULL,
    snapshot BLOB NOT NULL,
    PRIMARY KEY (stream, tier, key)
);
-- Earlier live snapshots, from which feedback replays: a key's first in each `stretch` of the log, as of `seq`.
CREATE TABLE milestones (
    stream TEXT NOT NULL,
    key BLOB NOT NULL,
    stretch INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    snapshot BLOB NOT NULL,
    PRIMARY KEY (stream, key, stretch)
);
CREATE INDEX milestones_by_seq ON milestones (stream, seq);

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    alert TEXT NOT NULL
);
CREATE INDEX alerts_by_stream ON alerts (stream);
CREATE TABLE incidents (
    name TEXT PRIMARY KEY,
    stream TEXT NOT NULL,
    open INTEGER NOT NULL,
    first_alert INTEGER NOT NULL,
    last_alert INTEGER NOT NULL,
    verdict TEXT,
    paged INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX incidents_by_stream ON incidents (stream, first_alert);
CREATE INDEX open_incidents ON incidents (stream) WHERE open;

-- The alerts that should reach people, in the order that they should: all but those of backfill.
CREATE TABLE pages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    alert INTEGER NOT NULL,
    queued REAL NOT NULL
);
-- Webhooks and Alertmanagers: the last page that each has dealt with, and what it must remember of incidents.
CREATE TABLE receivers (
    name TEXT PRIMARY KEY,
    cursor INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE reminders (
    receiver TEXT NOT NULL,
    subject TEXT NOT NULL,
    reminder BLOB NOT NULL,
    PRIMARY KEY (receiver, subject)
);

CREATE TABLE replies (
    stream TEXT NOT NULL,
    key TEXT NOT NULL,
    arrived REAL NOT NULL,
    digest BLOB NOT NULL,
    reply BLOB NOT NULL,
    PRIMARY KEY (stream, key)
);
CREATE INDEX replies_by_age ON replies (arrived);

-- Small state that is no part of a model, such as the pace of arrivals. `stream` is '' for the service's own.
CREATE TABLE notes (
    stream TEXT NOT NULL,
    topic TEXT NOT NULL,
    note BLOB NOT NULL,
    PRIMARY KEY (stream, topic)
);
