"""Makes a step's `Content`, and the digests of prompts and of a model's words."""

import re
from functools import lru_cache

from msgspec import Struct, json
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from engine.content import text as pieces
from engine.content.figures import Figures
from engine.content.problems import problem_of
from engine.secret import Keyed
from engine.steps import SUBSTANTIAL_BYTES, Content

MAX_PARSED_PARTS = 500_000
ARGUMENT_END_BYTES = 256
SHORT_ANSWER_BYTES = 400

_CLOCKS = re.compile(rb"\d(?:\d{3}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\d?:\d\d:\d\d[\d.]*)")
_REASONS = frozenset(("description", "explanation", "justification", "rationale", "reasoning"))
_decode = json.Decoder().decode
_canonical = json.Encoder(order="sorted").encode


class Asked(Struct, frozen=True, gc=False):
    """As much of a call's arguments as is needed once its result comes. It holds text, so it is never stored."""

    digest: int = 0
    ends: bytes = b""


class Digester:
    """Values are text, parsed JSON, or None where nothing was captured."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = Keyed(secret)
        self._figures = Figures()

    def prompt(self, text: str) -> int:
        """A scheduler's prompt is the same one whatever time it tells."""
        data = _as_bytes(text).strip()
        return self._keyed.digest(_CLOCKS.sub(b"", data) if len(data) <= 2 * pieces.END_BYTES else data)

    def said(self, text: str) -> bytes:
        """For `ModelCall.said`."""
        return self._sketch(pieces.phrases(pieces.ends(_as_bytes(text))))

    def asked(self, arguments: object) -> Asked:
        if arguments is None:
            return Asked()
        text = _arguments_bytes(arguments)
        return Asked(self._keyed.digest(text), pieces.ends(text, ARGUMENT_END_BYTES))

    def tool(self, arguments: object, result: object, *, failed: bool = False, scope: str = "") -> Content | None:
        """`arguments` may be what `asked` made of them. `scope` keeps apart the polls of different conversations."""
        return self._content(arguments, result, failed, scope, False)

    def call(self, task: object, answer: object, *, failed: bool = False, scope: str = "") -> Content | None:
        """For a call to another agent. A short answer is worded anew each time, so it is compared by its words."""
        return self._content(task, answer, failed, scope, True)

    def _content(self, arguments: object, result: object, failed: bool, scope: str, from_agent: bool) -> Content | None:
        asked = arguments if type(arguments) is Asked else self.asked(arguments)
        if result is None:
            return Content(asked.digest) if asked.digest else None
        whole, digest = _as_bytes(result), self._keyed.digest
        plain = pieces.without_ids(pieces.ends(whole))
        problem, outline = problem_of(plain, asked.ends, failed=failed)
        gist, subjects = b"", []
        if from_agent and len(whole) < SHORT_ANSWER_BYTES:
            gist = self._sketch(pieces.key_words(plain))
            subjects = list(set(pieces.subject_terms(asked.ends)).intersection(pieces.terms(whole)))
        elif len(whole) >= SUBSTANTIAL_BYTES:
            clauses = pieces.clauses(pieces.without_noise(plain))
            gist = self._sketch(clauses)
            subjects = [] if problem else [name for name in pieces.names(asked.ends) if plain.find(name) >= 0]
            outline = outline or pieces.without_numbers(pieces.in_any_order(clauses) + pieces.middle(whole))
        if problem or from_agent:
            subjects += pieces.numbers(asked.ends)
        about = self._sketch(subjects) if subjects else b""
        task = self._sketch(pieces.key_words(asked.ends)) if from_agent else b""
        shape = digest(outline or pieces.without_numbers(plain))
        moved = self._figures.moved((scope, asked.digest, shape), plain, only_down=problem != "")
        return Content(asked.digest, digest(whole), shape, len(whole), 0, gist, about, task, problem, moved)

    def _sketch(self, parts: list[bytes]) -> bytes:
        return self._keyed.marks(map(xxh3_128_digest, pieces.sample(parts))) if parts else b""


@lru_cache(maxsize=4096)
def digest_name(name: str) -> int:
    """Names are stored as they are, so this needs no secret."""
    return (xxh3_64_intdigest(_as_bytes(name)) >> 11) or 1


def fits_parsed(text: str) -> bool:
    """False for JSON of so many small parts that it would take gigabytes once parsed. It is used as text instead."""
    return len(text) <= MAX_PARSED_PARTS or sum(map(text.count, ",[{")) <= MAX_PARSED_PARTS


def _as_bytes(value: object) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else _canonical(value)


def _arguments_bytes(value: object) -> bytes:
    """The same bytes whatever the order of keys, the spacing, and the reasons that the model gives for the call."""
    if isinstance(value, str) and value[:1] in ("{", "[") and fits_parsed(value):
        try:
            value = _decode(value)
        except (ValueError, RecursionError):
            return _as_bytes(value)
    if type(value) is dict and not _REASONS.isdisjoint(value):
        is_command = "command" in value or "cmd" in value
        asides = _REASONS if is_command else _REASONS - {"description"}
        value = {key: each for key, each in value.items() if key not in asides} or value
    return _as_bytes(value)
