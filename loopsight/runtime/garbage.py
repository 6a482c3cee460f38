"""Python's collector of reference cycles, which by default runs far more often than is of use here."""

import gc


def calm_garbage_collector() -> None:
    """Only new objects are collected unasked, and each once. Going over many conversations holds up intake."""
    gc.freeze()
    gc.set_threshold(10_000, 1_000_000, 1_000_000)
