"""The database of all that is asked about later, and of all that must not expire by accident."""
