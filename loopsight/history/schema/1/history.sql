-- How many of each run's steps are here. A restart records the rest as it replays the timeline.
CREATE TABLE runs (session_id TEXT PRIMARY KEY, steps INTEGER NOT NULL, written REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE conversations (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    service TEXT NOT NULL,
    dimensions TEXT NOT NULL, -- A JSON object, of its latest step that had any.
    trace TEXT NOT NULL, -- The latest.
    began REAL NOT NULL,
    last_step REAL NOT NULL,
    arrived REAL NOT NULL, -- Of its latest step, by our own clock. Retention goes by this.
    steps INTEGER NOT NULL,
    llm_calls INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    UNIQUE (id, service)
);

-- Runs of a conversation's steps, packed as chunks.py says. Steps are numbered from 1.
CREATE TABLE chunks (
    conversation INTEGER NOT NULL,
    first_step INTEGER NOT NULL,
    arrived REAL NOT NULL, -- Of its first step.
    packed BLOB NOT NULL
);
CREATE UNIQUE INDEX chunks_by_conversation ON chunks (conversation, first_step);

CREATE TABLE spend (
    hour INTEGER NOT NULL, -- Since the epoch.
    service TEXT NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    dimensions TEXT NOT NULL,
    arrived REAL NOT NULL,
    llm_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    PRIMARY KEY (hour, service, agent, model, dimensions)
) WITHOUT ROWID;

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL, -- With the next two, what the engine knows it by.
    subject TEXT NOT NULL,
    number INTEGER NOT NULL,
    conversation_id TEXT NOT NULL, -- Or that of a group of conversations.
    service TEXT NOT NULL,
    dimensions TEXT NOT NULL,
    fired REAL NOT NULL,
    updated REAL NOT NULL,
    severity INTEGER NOT NULL,
    active INTEGER NOT NULL,
    stopped INTEGER NOT NULL,
    failure_class TEXT NOT NULL,
    cause TEXT NOT NULL, -- Shared with the incidents that have the same one. Empty for a stop by hand.
    cause_title TEXT NOT NULL,
    wasted_tokens INTEGER NOT NULL, -- As booked in `waste`, dismissed or not. Zero unless the run got nowhere.
    wasted_usd REAL NOT NULL,
    details TEXT NOT NULL, -- JSON.
    acknowledged TEXT, -- JSON of who did it and when, as the next is.
    dismissed TEXT
);
CREATE INDEX incidents_by_conversation ON incidents (conversation_id, service);

-- Each incident's waste, by the model calls that it was spent on.
CREATE TABLE waste (
    incident TEXT NOT NULL,
    hour INTEGER NOT NULL,
    service TEXT NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    dimensions TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    usd REAL NOT NULL,
    PRIMARY KEY (incident, hour, service, agent, model, dimensions)
) WITHOUT ROWID;
