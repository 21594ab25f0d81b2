-- A pool's head. The stamp is random and new with every append, so that two histories that reach the same
-- revision, as after a restore, are told apart.
CREATE TABLE pools (
    name     text COLLATE "C" PRIMARY KEY,
    revision bigint  NOT NULL,
    stamp    bigint  NOT NULL,
    in_use   boolean NOT NULL
);

-- Which pool each cluster is in. Its key settles a race between two pools.
CREATE TABLE clusters (
    name text COLLATE "C" PRIMARY KEY,
    pool text COLLATE "C" NOT NULL
);

-- One batch of effects, which leads from the base to the revision. Times are milliseconds since the Unix epoch.
CREATE TABLE log (
    pool          text COLLATE "C" NOT NULL,
    revision      bigint NOT NULL,
    stamp         bigint NOT NULL,
    base_revision bigint NOT NULL,
    base_stamp    bigint NOT NULL,
    at            bigint NOT NULL,
    payload       bytea  NOT NULL,
    PRIMARY KEY (pool, revision)
);

CREATE TABLE checkpoints (
    pool     text COLLATE "C" NOT NULL,
    revision bigint NOT NULL,
    stamp    bigint NOT NULL,
    at       bigint NOT NULL,
    payload  bytea  NOT NULL,
    PRIMARY KEY (pool, revision)
);

-- Samples of totals, and usage snapshots. Replicas that record the same slot of time keep one row.
CREATE TABLE history (
    cluster  text COLLATE "C" NOT NULL,
    kind     text COLLATE "C" NOT NULL,
    slot     bigint NOT NULL,
    at       bigint NOT NULL,
    revision bigint NOT NULL,
    payload  bytea  NOT NULL,
    PRIMARY KEY (cluster, kind, slot)
);

-- Large payloads arrive compressed.
ALTER TABLE log ALTER COLUMN payload SET STORAGE EXTERNAL;
ALTER TABLE checkpoints ALTER COLUMN payload SET STORAGE EXTERNAL;
ALTER TABLE history ALTER COLUMN payload SET STORAGE EXTERNAL;
