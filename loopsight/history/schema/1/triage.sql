CREATE TABLE silences (id TEXT PRIMARY KEY, ends REAL NOT NULL, silence TEXT NOT NULL); -- The last is JSON.
CREATE INDEX acknowledged_incidents ON incidents (session_id) WHERE acknowledged IS NOT NULL;
