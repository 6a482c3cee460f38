"""Reads the events and spans of Claude Code, Codex and OpenClaw."""
