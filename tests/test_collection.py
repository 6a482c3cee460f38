import subprocess
import sys

from tests.service import ENVIRONMENT, ROOT

COLLECT = """
import sys, time, pytest
clock, later = time.time, int(sys.argv[1])
time.time = lambda: clock() + later
sys.exit(pytest.main(["--collect-only", "-q", "-p", "no:cacheprovider"]))
"""


def collected(seed, seconds_later):
    argv, variables = [sys.executable, "-c", COLLECT, str(seconds_later)], ENVIRONMENT | {"PYTHONHASHSEED": str(seed)}
    listing = subprocess.check_output(argv, cwd=ROOT, env=variables, text=True)
    return [line for line in listing.splitlines() if "::" in line]


def test_test_ids_depend_on_neither_the_clock_nor_the_process():
    assert collected(1, 0) == collected(2, 100_000) != []
