"""Reads the events and spans of coding agents. Each program is one module, and one line in `registry.py`."""
