"""Replays the history under other settings: to compare them, and to find the one that spares a false alarm."""
