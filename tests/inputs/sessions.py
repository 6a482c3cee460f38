"""Folders of sessions, written from entries and then read."""

import copy
import json

from loopsight.cli.main import main
from tests.inputs.builders import analyze, jsonl

WRONG = (None, 0, -1, 1.5, 10**30, True, "", "x", "{}", [], [None], [[1]], {}, {"type": {}}, [{"functionResponse": 1}])


def write(folder, files):
    for name, entries in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(jsonl(entries) if name.endswith("l") else json.dumps(entries, indent=2))


def read(folder, files):
    write(folder, files)
    sink = analyze(folder)
    assert sink.skipped == []
    return sink


def summary_of(folder, capsys):
    main(["analyze", "--json", str(folder)])
    return json.loads(capsys.readouterr().out)


def alerts_of(folder, files, capsys):
    write(folder, files)
    return [alert["failure_class"] for alert in summary_of(folder, capsys)["alerts"]]


def with_wrong_values(entries, random):
    """Each entry with one value, at any depth, replaced."""
    spoiled = [copy.deepcopy(entry) for entry in entries]
    for holder in spoiled:
        while True:
            key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list) and random.random() < 0.8):
                break
            holder = holder[key]
        holder[key] = random.choice(WRONG)
    return spoiled
