"""What the model does. A script maps each task, the user's first, to its turns: a list of actions, or an answer."""

from typing import NamedTuple

from tests.e2e.coding_agents.isolation import PROJECT


class Shell(NamedTuple):
    command: str
    description: str = "Run a command"


class Read(NamedTuple):
    path: str


class Edit(NamedTuple):
    path: str
    old_line: str
    new_line: str


class Delegate(NamedTuple):
    task: str


class Wait(NamedTuple):
    """For a subagent's answer. The model adds this by itself."""


WORDS = "apple brick cloud drum eagle flute grape house igloo jelly".split()
FILES = {
    "project/deploy.sh": "echo 'error: cannot find module left-pad' >&2\nexit 1\n",
    "project/words.txt": "".join(f"{word} missing\n" for word in WORDS),
    "project/check.sh": "! grep -m1 missing words.txt\n",
}
WORD_LIST = f"{PROJECT}/words.txt"


def edit_and_test(meanings):
    """One check fails ten times, each time at a later word."""
    turns = [[Read(WORD_LIST), Read(f"{PROJECT}/check.sh")], [Shell("sh check.sh")]]
    for word, meaning in zip(WORDS, meanings, strict=True):
        turns += [[Edit(WORD_LIST, f"{word} missing", f"{word} {meaning}")], [Shell("sh check.sh")]]
    return {"Complete the word list.": [*turns, "The check passes now."]}


HEALTHY = edit_and_test(["done"] * len(WORDS))
HEALTHY_WITH_EDITS_OF_MANY_SIZES = edit_and_test(
    [
        "is a fruit",
        "is a block of baked clay from which walls are built",
        "is water in the sky",
        "is a hollow instrument with a skin that is beaten with the hands or with sticks",
        "is a bird",
        "is a pipe with holes that one blows",
        "is a berry that grows in bunches on a vine and is pressed for wine",
        "is where people live",
        "is a dome that is built from blocks of snow",
        "is a sweet",
    ]
)

# Gemini CLI ends a run of identical calls by itself, but not if their descriptions differ.
LOOP = {
    "Get the deploy script to pass.": [
        *([Shell("sh deploy.sh", f"Deploy, attempt {attempt}")] for attempt in range(1, 26)),
        "I could not get it to pass.",
    ]
}

SUBAGENTS = {
    "Have two helpers review this project.": [
        [Delegate("Count the entries of the vocabulary.")],
        [Delegate("Explain why deploying fails.")],
        [Shell("ls")],
        "Both reviews are in.",
    ],
    "Count the entries of the vocabulary.": [[Read(WORD_LIST)], [Shell("wc -l words.txt")], "There are ten entries."],
    "Explain why deploying fails.": [[Shell("sh deploy.sh")], "A module is not installed."],
}
