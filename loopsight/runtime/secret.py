"""Finds the secret that keys digests. It is no part of `Settings`, so nothing that shows or stores them has it."""

import logging
import os
from pathlib import Path
from secrets import token_hex

from filelock import FileLock

from exporters.atomic import replace
from exporters.private_files import FILE_MODE, make_folder
from loopsight.config.settings import Settings, UsageError
from loopsight.storage.run_folder import ROOT

VARIABLE = "LOOPSIGHT_SECRET"
MIN_LENGTH = 32
MAX_FILE_BYTES = 4096
LOCK_SECONDS = 30.0

_log = logging.getLogger(__name__)


def new_secret() -> bytes:
    return token_hex(32).encode()


def secret_for(settings: Settings, *, resumable: bool) -> bytes:
    """The one that was given, or else the user's own. A run that no later process continues needs neither."""
    if given := _given(settings.privacy.secret_file):
        return given
    if settings.otel.export_steps:
        _log.warning("Give all replicas one %s or --secret-file, or their repeats will look like new work.", VARIABLE)
    if not resumable or settings.listening.disabled:
        return new_secret()
    try:
        return _users_own()
    except (OSError, RuntimeError, UsageError) as error:
        _log.warning(
            "Cannot keep a secret for digests (%s), so this process has its own, and a restart will take earlier "
            "calls for new ones. To avoid that, set %s or --secret-file.",
            error,
            VARIABLE,
        )
        return new_secret()


def _given(file: str) -> bytes | None:
    # Taken out, so that a stop command does not inherit it.
    value = os.environ.pop(VARIABLE, "").strip()
    if value and file:
        raise UsageError(f"set {VARIABLE} or --secret-file, not both")
    if not file:
        return _checked(os.fsencode(value), VARIABLE) if value else None
    try:
        return _read(_apart_from_logs(Path(file).expanduser()))
    except (OSError, RuntimeError) as error:
        # The path is not quoted, since someone may have given the secret in its place.
        raise UsageError(f"--secret-file: {getattr(error, 'strerror', error)}") from None


def _users_own() -> bytes:
    from platformdirs import user_state_path  # Only `serve` needs it.

    path = user_state_path("loopsight", appauthor=False) / "secret"
    if not path.is_absolute():
        raise UsageError("there is no home folder")
    if not _apart_from_logs(path).exists():
        make_folder(path.parent)
        with FileLock(path.with_suffix(".lock"), timeout=LOCK_SECONDS, mode=FILE_MODE):
            if not path.exists():
                replace(path, new_secret() + b"\n")
    return _read(path)


def _apart_from_logs(path: Path) -> Path:
    if ROOT in path.resolve().parts:
        raise UsageError(f"the secret must be kept outside {ROOT}/, whose digests it protects")
    return path


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return _checked(file.read(MAX_FILE_BYTES).strip(), str(path))


def _checked(secret: bytes, origin: str) -> bytes:
    if len(secret) < MIN_LENGTH:
        raise UsageError(f"{origin} must hold {MIN_LENGTH} characters or more, as from `openssl rand -hex 32`")
    return secret
