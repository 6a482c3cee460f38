"""Answers questions about the history. Each function takes a connection, and gives what a route sends."""
