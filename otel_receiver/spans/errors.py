"""Logs the exceptions that single spans cause, less and less often."""

import logging

_ALWAYS_LOGGED = 20

logger = logging.getLogger(__name__)


def log_error(dialect: str, so_far: int) -> None:
    if so_far <= _ALWAYS_LOGGED or so_far.bit_count() == 1:
        logger.exception("could not map a span of the %s dialect (%d so far)", dialect, so_far)
