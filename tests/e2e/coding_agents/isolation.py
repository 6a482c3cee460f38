"""Keeps a coding agent away from the network, and from every file that is not the test's."""

import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.service import ROOT

PROGRAMS = ROOT / ".e2e/agents"
HOME = "/home/user"
PROJECT = f"{HOME}/project"
CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)  # The os module has unshare and setns only from Python 3.12 on.


def current_network():
    return Path("/proc/thread-self/ns/net").readlink()


@contextmanager
def sandbox(folder):
    """Moves this thread, and the threads and processes that it starts, to a network that has only loopback.

    Every port is free there, so programs and loopsight can keep their default addresses.
    """
    if not shutil.which("bwrap") or not PROGRAMS.exists():
        pytest.fail("The coding agents are missing: run .ci/install-agents", pytrace=False)
    with Path("/proc/thread-self/ns/net").open() as usual_network:
        if libc.unshare(CLONE_NEWNET):
            reason = os.strerror(ctypes.get_errno())
            pytest.fail(f"Coding agents run only in a network namespace, which needs root: {reason}", pytrace=False)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield Sandbox(folder, current_network())
        finally:
            assert libc.setns(usual_network.fileno(), CLONE_NEWNET) == 0


class Sandbox:
    """A fresh home folder, which programs see as HOME, and an environment with nothing of the machine's."""

    def __init__(self, folder, network):
        self.home = folder / "home"
        self.environment = {"HOME": HOME, "LANG": "C.UTF-8", "PATH": f"{PROGRAMS}/node/node_modules/.bin:/usr/bin:/bin"}
        self._folder = folder
        self._network = network
        (self.home / "project").mkdir(parents=True)
        (folder / "tmp").mkdir()

    @property
    def output(self):
        return (self._folder / "output").read_text(errors="replace")

    def write(self, files):
        for name, text in files.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)

    @contextmanager
    def started(self, *command):
        """The process, which ends with all its children when the block does."""
        assert current_network() == self._network
        argv = ["bwrap", "--unshare-pid", "--die-with-parent", "--cap-drop", "ALL", *self._mounts(), *command]
        with (self._folder / "output").open("ab") as output:
            process = subprocess.Popen(
                argv, env=self.environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def _mounts(self):
        """The system, this project and its Python, all read-only. No other home folder is there."""
        mounts = ["--bind", self.home, HOME, "--bind", self._folder / "tmp", "/tmp", "--dev", "/dev", "--proc", "/proc"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", ROOT, sys.base_prefix):
            mounts += ["--ro-bind-try", path, path]
        return [*mounts, "--chdir", PROJECT]
