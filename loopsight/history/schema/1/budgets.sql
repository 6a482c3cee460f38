-- What has been spent of each budget, as engine/budgets/sheet.py says.
CREATE TABLE budgets (
    session_id TEXT NOT NULL, -- Empty for a daily budget, which all runs share.
    day INTEGER NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    updated REAL NOT NULL,
    sheet TEXT NOT NULL, -- JSON.
    PRIMARY KEY (session_id, day, scope, name)
) WITHOUT ROWID;
