"""Makes files and folders that only their owner can read, whatever the umask."""

import os
from io import FileIO
from pathlib import Path

FILE_MODE = 0o600
FOLDER_MODE = 0o700


def open_file(path: Path, mode: str) -> FileIO:
    """Binary and unbuffered."""
    return FileIO(str(path), mode, opener=lambda name, flags: os.open(name, flags, FILE_MODE))


def make_folder(path: Path) -> None:
    """With its missing parents. One that exists is the user's, and stays as it is."""
    for folder in (*reversed(path.parents), path):
        if not folder.is_dir():
            folder.mkdir(FOLDER_MODE, exist_ok=True)
