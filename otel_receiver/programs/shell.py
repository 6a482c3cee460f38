"""What the shell tools of all coding agents have in common."""


def has_failed(exit_code: object, printed: str) -> bool:
    """A silent 1 is how grep, test and cmp answer no."""
    return bool(exit_code) and (exit_code != 1 or bool(printed.strip()))
