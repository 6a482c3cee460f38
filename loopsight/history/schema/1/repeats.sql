-- With --excerpts, redacted openings of the texts of steps that repeat. A model's words are its result.
CREATE TABLE excerpts (
    conversation INTEGER NOT NULL,
    step INTEGER NOT NULL,
    arguments TEXT,
    result TEXT,
    PRIMARY KEY (conversation, step)
) WITHOUT ROWID;

CREATE TRIGGER chunk_removed AFTER DELETE ON chunks
WHEN EXISTS (SELECT 1 FROM excerpts WHERE conversation = old.conversation) BEGIN
    DELETE FROM excerpts WHERE conversation = old.conversation AND step >= old.first_step AND NOT EXISTS (
        SELECT 1 FROM chunks WHERE conversation = old.conversation AND first_step > old.first_step AND first_step <= step
    );
END;
