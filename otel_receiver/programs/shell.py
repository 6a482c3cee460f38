"""What the shell tools of all coding agents have in common."""


def has_failed(exit_code: object, printed: str | None = None) -> bool:
    """A silent 1 is how grep, test and cmp answer no. None means that the output is not known."""
    return bool(exit_code) and (exit_code != 1 or printed is None or bool(printed.strip()))
