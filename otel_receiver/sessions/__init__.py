"""Reads the sessions that coding agents keep on disk, whole or as they grow."""
