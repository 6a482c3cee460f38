"""Writes a database as OpenClaw does: through a write-ahead log, with long entries compressed."""

import json
import sqlite3
from datetime import datetime

from otel_receiver.compression import zstd

COMPRESSED_FROM = 700


class ClawDatabase:
    def __init__(self, folder, agent="main"):
        self.path = folder / "agents" / agent / "agent" / "openclaw-agent.sqlite"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.sql = sqlite3.connect(self.path, isolation_level=None)
        self.sql.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = OFF;
            CREATE TABLE session_windows (session_id TEXT, session_key TEXT, spawned_by TEXT, created_at INT);
            CREATE TABLE transcript_events (
                session_id TEXT, seq INT, event_json TEXT, created_at INT, event_zstd BLOB,
                PRIMARY KEY (session_id, seq)
            );
        """)

    def begin(self, session, key, at=0, spawned_by=None):
        self.sql.execute("INSERT INTO session_windows VALUES (?, ?, ?, ?)", (session, key, spawned_by, at * 1000))

    def add(self, session, entries):
        for entry in entries:
            text = json.dumps(entry)
            plain, packed = (text, None) if len(text) < COMPRESSED_FROM else (None, zstd.compress(text.encode()))
            created = int(datetime.fromisoformat(entry["timestamp"]).timestamp() * 1000)
            place = "(SELECT coalesce(max(seq) + 1, 0) FROM transcript_events WHERE session_id = :session)"
            values = {"session": session, "plain": plain, "created": created, "packed": packed}
            self.sql.execute(
                f"INSERT INTO transcript_events VALUES (:session, {place}, :plain, :created, :packed)", values
            )
