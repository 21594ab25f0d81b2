-- The same tables as in ../postgres, where they are explained.

CREATE TABLE pools (
    name     TEXT PRIMARY KEY,
    revision INTEGER NOT NULL,
    stamp    INTEGER NOT NULL,
    in_use   INTEGER NOT NULL
) STRICT;

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    pool TEXT NOT NULL
) STRICT;

CREATE TABLE log (
    pool          TEXT NOT NULL,
    revision      INTEGER NOT NULL,
    stamp         INTEGER NOT NULL,
    base_revision INTEGER NOT NULL,
    base_stamp    INTEGER NOT NULL,
    at            INTEGER NOT NULL,
    payload       BLOB NOT NULL,
    PRIMARY KEY (pool, revision)
) STRICT;

CREATE TABLE checkpoints (
    pool     TEXT NOT NULL,
    revision INTEGER NOT NULL,
    stamp    INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    payload  BLOB NOT NULL,
    PRIMARY KEY (pool, revision)
) STRICT;

CREATE TABLE history (
    cluster  TEXT NOT NULL,
    kind     TEXT NOT NULL,
    slot     INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    payload  BLOB NOT NULL,
    PRIMARY KEY (cluster, kind, slot)
) STRICT;
