"""Tells whether a result is an error or an empty answer, flagged or not, and names it in our own words."""

import re
from typing import Final

from engine.content.text import ends, words

EMPTY: Final = "empty"
NOT_FOUND: Final = "not found"
OTHER: Final = "error"
PASSING: Final = frozenset(
    ("rate limit", "timeout", "unavailable", *(f"HTTP {n}" for n in (429, 500, 502, 503, 504, 529)))
)
"""Worth another try."""
ABSENT: Final = frozenset((EMPTY, NOT_FOUND, "HTTP 404"))

READ_BYTES = 300
SHORT_BYTES = 400
IDENTIFYING_WORDS = 24

_NAMED = {
    "rate limit": rb"rate ?limit|too many requests",
    "timeout": rb"time[ds]? ?out",
    "unavailable": rb"overloaded|temporar|try again later|unavailable|conn(?:ection )?(?:reset|refused)|not ready"
    rb"|is (?:busy|locked)|internal (?:server )?error|bad gateway",
    "permission denied": rb"denied|forbidden|unauthori[sz]ed|not (?:allowed|permitted|authori[sz]ed)|read only",
    "syntax error": rb"syntax",
    NOT_FOUND: rb"not ?found|no such|not exist|n t exist|(?:not|n t|unable to) find",
}
NAMES: Final = (*_NAMED, EMPTY, OTHER)
_named = re.compile(b"|".join(b"(%s)" % pattern for pattern in _NAMED.values())).search
_status = re.compile(rb"(?:^|\b(?:http|status|code|error|httperror|statuscode) )(4[0-5]\d|5[02]\d)\b").search

_SIGNALS = (
    b"error", b"exception", b"traceback", b"fail", b"not ", b"no ", b"n't", b"invalid", b"denied", b"forbidden",
    b"unable", b"false", b"unauthori", b"refused", b"reject", b"status", b"nothing", b"timed out", b"limit",
)  # fmt: skip
"""A quick first look: every phrase below holds one of these."""
_ALL_IS_WELL = re.compile(
    rb"(?:error|fail)\w*[\\\"']*[:=] ?(?:null|none|false|0\b|\[\]|\{\}|[\\\"']{2,4}[,}])"
    rb"|(?:\b0|no|without) (?:error|fail|issue|problem)\w*"
)
_is_error = re.compile(
    rb"error|exception|traceback|failed|not found|no such|cannot|can t|could not|couldn t|invalid|denied|forbidden"
    rb"|unable|not exist|not allowed|not permitted|unauthori|refused|rejected|timed out|rate limit"
    rb"|\b(?:ok|success) false|status(?: ?code)? [45]\d\d\b"
).search
_is_empty = re.compile(
    rb"\bno (?:\w+ ){0,3}(?:found|match)|\bno (?:results?|hits|data|files|records|rows)\b|nothing (?:was )?found"
).search
_is_hollow = re.compile(
    rb"^[\s\[({]*(?:\[\]|\{\}|[\[(](?:none|null))[\s,\])}]*$"
    rb"|(?:results?|items|data|hits|matches|documents|docs|rows|records)[\\\"']*: ?\[\]"
).search
_is_success = re.compile(
    rb"success(?! false)|\b(?:ok true|returncode 0|code 0)\b"
    rb"|(?<!not )\b(?:created|sent|queued|accepted|updated|saved|deleted)\b"
).search


def problem_of(result: bytes, arguments: bytes, *, failed: bool) -> tuple[str, bytes]:
    """Its name, and the words that identify it whatever it echoes from the arguments. Both are empty if all is well."""
    text, is_short = ends(result, READ_BYTES).lower(), len(result) < SHORT_BYTES
    if not (failed or any(map(text.__contains__, _SIGNALS))):
        return (EMPTY, b"[]") if is_short and _holds_nothing(text) else ("", b"")
    echoed = set(words(arguments))
    own = [word for word in words(_ALL_IS_WELL.sub(b"", text)) if word not in echoed]
    sentence = b" ".join(own)
    error = None if failed else _is_error(sentence)
    # A receipt may go on to speak of what could go wrong.
    if failed or (error and not _is_success(sentence, 0, error.start())):
        name = _name(sentence)
    elif is_short and (_is_empty(sentence) or _holds_nothing(text)):
        name = EMPTY
    else:
        return "", b""
    return name, b" ".join([name.encode(), *[word for word in own if word.isalpha()][-IDENTIFYING_WORDS:]])


def is_problem(name: str) -> bool:
    """Whether it is one of our own names, or empty."""
    return not name or name in NAMES or re.fullmatch(r"HTTP [45]\d\d", name) is not None


def _holds_nothing(text: bytes) -> bool:
    return (b"[]" in text or len(text) < 16) and _is_hollow(text) is not None


def _name(sentence: bytes) -> str:
    if status := _status(sentence):
        return f"HTTP {status[1].decode()}"
    named = _named(sentence)
    return NAMES[named.lastindex - 1] if named and named.lastindex else OTHER
