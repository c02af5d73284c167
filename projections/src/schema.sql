-- Times are milliseconds since 1970, and amounts are nano-dollars. Any edit here rebuilds every file.

CREATE TABLE origin (journal TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- How far each partition has been applied.
CREATE TABLE partitions (
    part INTEGER PRIMARY KEY, position INTEGER NOT NULL, records INTEGER NOT NULL, events INTEGER NOT NULL
) STRICT;

CREATE TABLE teams (name TEXT PRIMARY KEY, team TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE keys (id TEXT PRIMARY KEY, hash TEXT NOT NULL, key TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX keys_by_hash ON keys (hash);

-- `sequence` is that of the event that requested it.
CREATE TABLE agents (
    id TEXT PRIMARY KEY, team TEXT NOT NULL, name TEXT, created INTEGER NOT NULL, sequence INTEGER NOT NULL,
    state TEXT NOT NULL, live INTEGER NOT NULL, agent TEXT NOT NULL
) STRICT;
CREATE INDEX agents_by_age ON agents (created, team, sequence);
CREATE INDEX agents_by_team ON agents (team, created, sequence);
CREATE INDEX agents_by_state ON agents (state, created, team, sequence);
CREATE INDEX agents_by_name ON agents (name, live, created, team, sequence) WHERE name IS NOT NULL;
CREATE INDEX live_agents ON agents (created, team, sequence) WHERE live;

CREATE TABLE labels (agent TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (agent, key)) STRICT, WITHOUT ROWID;

CREATE TABLE execs (
    agent TEXT, id TEXT, sequence INTEGER NOT NULL, exec TEXT NOT NULL, PRIMARY KEY (agent, id)
) STRICT, WITHOUT ROWID;

-- `ordinal` counts the partition's events from 1.
CREATE TABLE events (
    part INTEGER, ordinal INTEGER, team TEXT NOT NULL, agent TEXT, event TEXT NOT NULL, PRIMARY KEY (part, ordinal)
) STRICT;
CREATE INDEX events_by_team ON events (team, part, ordinal);
CREATE INDEX events_by_agent ON events (agent, part, ordinal) WHERE agent IS NOT NULL;

CREATE TABLE charges (
    team TEXT, start INTEGER, sequence INTEGER, agent TEXT NOT NULL, runtime TEXT NOT NULL,
    millis INTEGER NOT NULL, amount INTEGER NOT NULL, PRIMARY KEY (team, start, sequence)
) STRICT, WITHOUT ROWID;
CREATE INDEX charges_by_agent ON charges (agent);

-- The charges of each UTC day, summed.
CREATE TABLE days (
    team TEXT, start INTEGER, runtime TEXT, millis INTEGER NOT NULL, amount INTEGER NOT NULL,
    PRIMARY KEY (team, start, runtime)
) STRICT, WITHOUT ROWID;

-- Running totals, so that a scrape reads no history. `word` is a reason or an outcome, or empty.
CREATE TABLE tallies (
    team TEXT, runtime TEXT, tally TEXT, word TEXT, total INTEGER NOT NULL, PRIMARY KEY (team, runtime, tally, word)
) STRICT, WITHOUT ROWID;
