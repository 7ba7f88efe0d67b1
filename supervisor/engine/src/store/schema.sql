-- Version 1 of audit.sqlite and sealed.sqlite, kept in PRAGMA user_version.

CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    -- The entry of running/ whose supervisor is writing this run. Null once it has its verdict.
    writer TEXT
) STRICT;

CREATE INDEX open_runs ON runs (writer) WHERE writer IS NOT NULL;

-- Each run's chain: its header at position 0, its calls, then its verdict.
CREATE TABLE entries (
    run INTEGER NOT NULL REFERENCES runs,
    position INTEGER NOT NULL,
    -- JSON, hashed exactly as it is stored.
    entry TEXT NOT NULL,
    link BLOB NOT NULL,
    PRIMARY KEY (run, position)
) STRICT, WITHOUT ROWID;

-- Requests, replies and result files, once for each content, in chunks of 1 MiB.
CREATE TABLE payloads (
    digest TEXT NOT NULL,
    chunk INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (digest, chunk)
) STRICT;

-- One row, which spares each run a scan of the payloads.
CREATE TABLE totals (payload_bytes INTEGER NOT NULL) STRICT;

INSERT INTO totals VALUES (0);

PRAGMA user_version = 1;
