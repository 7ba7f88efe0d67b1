-- Version 2 of audit.sqlite and sealed.sqlite, kept in PRAGMA user_version.

CREATE TABLE runs (
    -- The position of its first event in the ledger.
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    -- Its header's started_at, in microseconds since 1970.
    started INTEGER NOT NULL,
    -- The entry of running/ whose supervisor is writing this run. Null once it has its verdict.
    writer TEXT,
    -- Of its head, or of its header until it has its verdict.
    signer TEXT NOT NULL,
    signature TEXT NOT NULL
) STRICT;

CREATE INDEX runs_in_order ON runs (started);

CREATE INDEX open_runs ON runs (writer) WHERE writer IS NOT NULL;

-- Each run's chain: its header at position 0, its calls, then its verdict. It keeps its rowid, since
-- without one SQLite reads the whole of each long entry that a look-up passes.
CREATE TABLE entries (
    run INTEGER NOT NULL REFERENCES runs,
    position INTEGER NOT NULL,
    -- JSON, hashed exactly as it is stored; or its differences from another entry (delta.rs).
    entry TEXT NOT NULL,
    link BLOB NOT NULL,
    PRIMARY KEY (run, position)
) STRICT;

-- What became of each run, as a hash chain of its own.
CREATE TABLE ledger (
    position INTEGER PRIMARY KEY,
    event TEXT NOT NULL,
    run TEXT NOT NULL,
    detail TEXT NOT NULL,
    link BLOB NOT NULL
) STRICT;

CREATE INDEX events_of_run ON ledger (run, event);

-- One row: the ledger's length, and its last link with a signature.
CREATE TABLE ledger_tip (
    database_id TEXT NOT NULL,
    events INTEGER NOT NULL,
    link BLOB NOT NULL,
    signer TEXT NOT NULL,
    signature TEXT NOT NULL
) STRICT;

-- Requests, replies and files, once for each content, in chunks of 1 MiB.
CREATE TABLE payloads (
    digest TEXT NOT NULL,
    chunk INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (digest, chunk)
) STRICT;

-- One row, which spares each run a scan of the payloads.
CREATE TABLE totals (payload_bytes INTEGER NOT NULL) STRICT;

INSERT INTO totals VALUES (0);

PRAGMA user_version = 2;
