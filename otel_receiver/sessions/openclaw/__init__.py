"""OpenClaw's sessions, which older versions keep in files and current ones in SQLite."""

from otel_receiver.sessions.openclaw.transcripts import OpenClawTranscripts

__all__ = ["OpenClawTranscripts"]
