"""Follows sessions as they grow, for `serve --watch`."""

from otel_receiver.sessions.watch.watcher import Watcher

__all__ = ["Watcher"]
