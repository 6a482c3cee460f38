"""Turns log events into steps."""
