-- How many of each run's steps are here. A restart records the rest as it replays the timeline.
CREATE TABLE runs (session_id TEXT PRIMARY KEY, steps INTEGER NOT NULL, written REAL NOT NULL) WITHOUT ROWID;

-- What a list is sorted by comes first, since a scan reads a row from its start.
CREATE TABLE conversations (
    number INTEGER PRIMARY KEY,
    usd REAL NOT NULL,
    tokens INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    wasted_usd REAL NOT NULL DEFAULT 0, -- This and the next are kept by the triggers on incidents.
    incidents INTEGER NOT NULL DEFAULT 0,
    began REAL NOT NULL,
    last_step REAL NOT NULL,
    service TEXT NOT NULL,
    dimensions TEXT NOT NULL, -- A JSON object, of its latest step that had any.
    id TEXT NOT NULL,
    part_of TEXT, -- Of a run that was named too late, and so has its trace's id: the id that it was given.
    part_of_service TEXT,
    trace TEXT NOT NULL, -- The latest.
    arrived REAL NOT NULL, -- Of its latest step, by our own clock. Retention goes by this.
    llm_calls INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    UNIQUE (id, service)
);
-- A narrow copy of the figures that do not follow the order of the rows. New entries go at its end, so it costs little.
CREATE INDEX conversation_figures ON conversations (number, usd, tokens, steps, wasted_usd);
CREATE INDEX runs_named_late ON conversations (part_of, part_of_service) WHERE part_of IS NOT NULL;
CREATE TABLE traces (conversation INTEGER NOT NULL, trace BLOB NOT NULL, PRIMARY KEY (conversation, trace)) WITHOUT ROWID;

-- Runs of a conversation's steps, packed as chunks.py says. Steps are numbered from 1.
CREATE TABLE chunks (
    conversation INTEGER NOT NULL,
    first_step INTEGER NOT NULL,
    arrived REAL NOT NULL, -- Of its first step.
    packed BLOB NOT NULL
);
CREATE UNIQUE INDEX chunks_by_conversation ON chunks (conversation, first_step);

-- What each 128 conversations in a row hold. See blocks.py.
CREATE TABLE blocks (
    block INTEGER PRIMARY KEY,
    least_last_step, most_last_step, least_began, most_began, least_usd, most_usd, least_tokens, most_tokens,
    least_steps, most_steps, least_wasted_usd, most_wasted_usd, least_arrived
);
CREATE TABLE block_labels (
    block INTEGER NOT NULL,
    name TEXT NOT NULL, -- Of a dimension, or empty for the service.
    value TEXT NOT NULL,
    PRIMARY KEY (block, name, value)
) WITHOUT ROWID;
CREATE TABLE block_ids (block INTEGER NOT NULL, of_traces INTEGER NOT NULL, ids BLOB NOT NULL);
CREATE INDEX block_ids_by_block ON block_ids (block, of_traces);

-- Who spent. See spend_rows.py.
CREATE TABLE spenders (
    number INTEGER PRIMARY KEY,
    service TEXT NOT NULL,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    dimensions TEXT NOT NULL,
    UNIQUE (service, agent, model, dimensions)
);
CREATE TABLE spend (
    name TEXT NOT NULL, -- Of a configured dimension. The rows where it is empty add up to all that was spent.
    value TEXT NOT NULL,
    spender INTEGER NOT NULL,
    hour INTEGER NOT NULL, -- Since the epoch.
    usd REAL NOT NULL,
    wasted_usd REAL NOT NULL, -- This and the next two leave out dismissed incidents.
    wasted_tokens INTEGER NOT NULL,
    incidents INTEGER NOT NULL,
    llm_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    PRIMARY KEY (name, value, spender, hour)
) WITHOUT ROWID;
CREATE TABLE spend_hours (hour INTEGER PRIMARY KEY, arrived REAL NOT NULL); -- When each was last added to.

CREATE TABLE incidents (
    id TEXT PRIMARY KEY,
    session_id TEXT NOT NULL, -- With the next two, what the engine knows it by.
    subject TEXT NOT NULL,
    number INTEGER NOT NULL,
    conversation_id TEXT NOT NULL, -- Or that of a group of conversations.
    service TEXT NOT NULL,
    conversation INTEGER, -- Its number, while it has a row.
    dimensions TEXT NOT NULL,
    fired REAL NOT NULL,
    updated REAL NOT NULL,
    severity INTEGER NOT NULL,
    active INTEGER NOT NULL, -- This and the next hold only while its run goes on.
    stopped INTEGER NOT NULL,
    failure_class TEXT NOT NULL,
    cause TEXT NOT NULL, -- Shared with the incidents that have the same one. Empty for a stop by hand.
    cause_title TEXT NOT NULL,
    wasted_tokens INTEGER NOT NULL, -- As booked in `waste`, dismissed or not. Zero unless the run got nowhere.
    wasted_usd REAL NOT NULL,
    unpriced INTEGER NOT NULL DEFAULT 0,
    acknowledged TEXT, -- JSON of who did it and when, as the next is.
    dismissed TEXT,
    details TEXT NOT NULL -- JSON.
);
CREATE INDEX incidents_by_conversation ON incidents (conversation_id, service);
CREATE INDEX open_incidents ON incidents (session_id, subject) WHERE active OR stopped;
-- All that lists filter and sort by, so that they need not read the details.
CREATE INDEX incidents_in_brief ON incidents (
    fired, updated, severity, wasted_usd, wasted_tokens, unpriced, active, stopped, dismissed, acknowledged, cause,
    failure_class, service, conversation, conversation_id, dimensions, session_id, id
);

-- What each incident has added to the rows of `spend`.
CREATE TABLE waste (
    incident TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    spender INTEGER NOT NULL,
    hour INTEGER NOT NULL,
    usd REAL NOT NULL,
    tokens INTEGER NOT NULL,
    incidents INTEGER NOT NULL,
    PRIMARY KEY (incident, name, value, spender, hour)
) WITHOUT ROWID;

CREATE TRIGGER incident_begun AFTER INSERT ON incidents BEGIN
    UPDATE conversations SET incidents = incidents + 1, wasted_usd = wasted_usd + new.wasted_usd
    WHERE number = new.conversation;
END;

CREATE TRIGGER incident_changed AFTER UPDATE OF wasted_usd, dismissed ON incidents
WHEN new.wasted_usd != old.wasted_usd OR new.dismissed IS NOT old.dismissed BEGIN
    UPDATE conversations SET wasted_usd = (
        SELECT total(wasted_usd) FROM incidents
        WHERE conversation_id = new.conversation_id AND service = new.service AND dismissed IS NULL
    ) WHERE number = new.conversation;
END;

CREATE TRIGGER incident_dismissed AFTER UPDATE OF dismissed ON incidents WHEN old.dismissed IS NULL BEGIN
    UPDATE spend SET
        wasted_usd = max(wasted_usd - own.usd, 0), wasted_tokens = max(wasted_tokens - own.tokens, 0),
        incidents = max(spend.incidents - own.incidents, 0)
    FROM (SELECT * FROM waste WHERE incident = new.id) AS own
    WHERE (spend.name, spend.value, spend.spender, spend.hour) = (own.name, own.value, own.spender, own.hour);
END;

CREATE TRIGGER waste_changed AFTER UPDATE OF wasted_usd ON conversations BEGIN
    UPDATE blocks SET
        least_wasted_usd = min(least_wasted_usd, new.wasted_usd), most_wasted_usd = max(most_wasted_usd, new.wasted_usd)
    WHERE block = new.number >> 7;
END;

CREATE TRIGGER incident_removed AFTER DELETE ON incidents BEGIN
    UPDATE conversations SET
        incidents = incidents - 1, wasted_usd = max(wasted_usd - iif(old.dismissed IS NULL, old.wasted_usd, 0), 0)
    WHERE number = old.conversation;
END;
