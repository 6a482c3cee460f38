import asyncio
import resource
import shutil
import signal
from contextlib import closing, contextmanager

import pytest

from loopsight.storage.disk import DiskHealth
from loopsight.storage.intake_journal import HEADER, IntakeJournal, Lane

CAP = 64 << 10


@contextmanager
def opened(folder, disk=None):
    with closing(IntakeJournal(folder, CAP, disk or DiskHealth())) as journal:
        yield journal, [number for number, _, _ in journal.read(str)]


def write(journal, numbers, lane=Lane.AGENTS):
    for number in numbers:
        journal.append(lane, number, 1.5, "x" * 100)


def numbers_in(folder):
    with opened(folder) as (_, numbers):
        return numbers


def test_entries_come_back_in_order_across_lanes_and_restarts(tmp_path):
    for first in (1, 4):
        with opened(tmp_path) as (journal, _):
            for number, lane in enumerate(Lane, first):
                write(journal, [number], lane)
    assert numbers_in(tmp_path) == [1, 2, 3, 4, 5, 6]
    assert len(list(tmp_path.iterdir())) == len(Lane)


def test_the_oldest_parts_of_a_lane_make_room(tmp_path):
    for first in (2, 1002):
        with opened(tmp_path) as (journal, _):
            write(journal, [first - 1], Lane.TRANSCRIPTS)
            write(journal, range(first, first + 999))
            assert journal.health()["journal_parts_removed"]
    first, second, *newest = numbers_in(tmp_path)
    assert (first, second, newest) == (1, 1001, list(range(newest[0], 2001)))
    assert CAP / 2 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= CAP


def test_a_tail_that_is_torn_at_any_byte_costs_only_its_own_entry(tmp_path):
    with opened(tmp_path) as (journal, _):
        write(journal, [1, 2])
    (part,) = tmp_path.iterdir()
    whole = part.read_bytes()
    first_ends = (len(HEADER) + len(whole)) // 2
    for size in range(len(whole)):
        for padding in (b"", bytes(200)) if size >= len(HEADER) else (b"",):
            for path in tmp_path.iterdir():
                path.unlink()
            part.write_bytes(whole[:size] + padding)
            with opened(tmp_path) as (journal, _):
                write(journal, [3])
                assert not journal.health()["journal_parts_unreadable"]
            assert numbers_in(tmp_path) == ([1, 3] if size >= first_ends else [3])


@pytest.mark.parametrize("what", ["format", "entry"])
def test_a_part_that_cannot_be_read_is_left_as_it_is(tmp_path, what, caplog):
    with opened(tmp_path) as (journal, _):
        journal.append(Lane.AGENTS, 1, 0.0, "readable" if what == "format" else ["of another type"])
    (part,) = tmp_path.iterdir()
    if what == "format":
        part.write_bytes(part.read_bytes().replace(HEADER, b"loopsight intake journal 99\n"))
    before = part.read_bytes()
    with opened(tmp_path) as (journal, numbers):
        write(journal, range(2, 2000))
        assert (numbers, journal.health()["journal_parts_unreadable"]) == ([], 1)
    assert part.read_bytes() == before
    assert part.name in caplog.text


def test_damage_at_any_byte_of_a_frame_costs_only_that_entry(tmp_path, caplog):
    with opened(tmp_path) as (journal, _):
        write(journal, [1, 2, 3])
    (part,) = tmp_path.iterdir()
    whole = part.read_bytes()
    frame = (len(whole) - len(HEADER)) // 3
    for place in range(2 * frame):
        damaged = bytearray(whole)
        damaged[len(HEADER) + place] ^= 1
        part.write_bytes(damaged)
        with opened(tmp_path) as (journal, numbers):
            assert (numbers, journal.health()["journal_parts_damaged"]) == ([2 if place < frame else 1, 3], 1)
    with opened(tmp_path) as (journal, _):
        write(journal, range(4, 2000))
    assert part.read_bytes() == damaged
    assert part.name in caplog.text
    assert numbers_in(tmp_path)[0] > 3


@contextmanager
def files_limited_to(size):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_costs_only_the_entries_of_that_time(tmp_path):
    disk = DiskHealth()
    with opened(tmp_path, disk) as (journal, _):
        with files_limited_to(200):
            write(journal, [1, 2, 3])
        assert (disk.errors, list(disk.failing)) == (2, ["intake-agents"])
        asyncio.run(journal.sync())
        assert not disk.failing
        write(journal, [4])
    assert numbers_in(tmp_path) == [1, 4]


def test_a_folder_that_was_removed_is_made_again(tmp_path):
    with opened(tmp_path / "run") as (journal, _):
        write(journal, [1])
        shutil.rmtree(tmp_path / "run")
        asyncio.run(journal.sync())
        write(journal, [2])
    assert numbers_in(tmp_path / "run") == [2]
