"""The version of a run's timeline and checkpoint."""

FORMAT_VERSION = 2


class FormatError(ValueError):
    """A run's files are not ones that this version can open."""


def check_version(stated: object) -> None:
    if not isinstance(stated, int) or stated < 1:
        raise FormatError("it states no format version, so loopsight did not write it")
    if stated > FORMAT_VERSION:
        raise FormatError(f"format {stated} needs a newer loopsight; this one reads up to {FORMAT_VERSION}")
