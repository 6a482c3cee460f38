-- What has been spent of each budget, as engine/budgets/sheet.py says.
CREATE TABLE budgets (
    session_id TEXT NOT NULL, -- Empty for a daily budget, which all runs share.
    day INTEGER NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    updated REAL NOT NULL,
    usd REAL NOT NULL, -- All that is on the sheet.
    sheet BLOB NOT NULL, -- MessagePack, with an empty key.
    bytes INTEGER AS (length(sheet) + length(CAST(session_id || scope || name AS BLOB)) + 48),
    PRIMARY KEY (session_id, day, scope, name)
) WITHOUT ROWID;

-- One row: about how much room that table takes.
CREATE TABLE budgets_size (bytes INTEGER NOT NULL);
INSERT INTO budgets_size VALUES (0);
CREATE TRIGGER budget_added AFTER INSERT ON budgets BEGIN UPDATE budgets_size SET bytes = bytes + new.bytes; END;
CREATE TRIGGER budget_changed AFTER UPDATE ON budgets WHEN new.bytes != old.bytes
    BEGIN UPDATE budgets_size SET bytes = bytes + new.bytes - old.bytes; END;
CREATE TRIGGER budget_removed AFTER DELETE ON budgets BEGIN UPDATE budgets_size SET bytes = bytes - old.bytes; END;
