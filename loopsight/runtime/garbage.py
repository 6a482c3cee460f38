"""Python's collector of reference cycles, which by default runs far more often than is of use here."""

import gc


def calm_garbage_collector() -> None:
    """A full collection over many conversations holds up intake. After this, one runs only when it is asked for."""
    gc.freeze()
    gc.set_threshold(10_000, 5, 1_000_000)
