"""Takes credentials and the plainest personal data out of a text. Where in doubt it takes out too much."""

import re

MASK = "[redacted]"

_SECRET_NAME = (
    r"(?:passw\w{0,4}|passphrase|passcode|(?<![a-z])(?:pass|pw|pin|otp|sig|key|ssn|cv[vc])|pwd|secrets?|token|cookie"
    r"|(?:api|access|private|account|license|secret).?keys?|credentials?|auth|authori[sz]ation|signature|dsn)"
    r"(?:[_.-]\w{1,24})?"
)
_QUOTED = r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?"""
# Each masks all of its match but the first group. A value without quotes has no sure end but that of its line.
_RULES = [
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        r"()-----BEGIN [A-Z ]+-----.*?(?:-----END [A-Z ]+-----|\Z)",
        rf"""({_SECRET_NAME}\\*["']?\]?(?:\s*(?:=>|:=|[=:>])|\ is\b:?)\s*)(?:{_QUOTED}|[\[{{|].*|[^\n]+)""",
        rf"""({_SECRET_NAME}\\*",\s*\\*"value\\*":\s*)(?:{_QUOTED}|[^\n]+)""",
        rf"(\s(?:--?[\w-]{{0,24}}{_SECRET_NAME}|-u|--user)\s+)(?:{_QUOTED}|\S+)",
        r"((?:bearer|(?<![a-z])basic)\s+)[\w.~+/=-]{8,}",
        r"(://)[^\s/:@]*:[^\s\"]*(?=@)",
        r"(://)[^\s/\"]+(?=@)",
        r"()(?<![\w.+%-])[\w.+%-]+(?::[^\s\"@]+(?=@))",
        r"()(?<![\w.+%'-])[\w.+%-][\w.+%'-]*(?:@|%40)[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}",
        r"()(?-i:(?:(?<![A-Za-z0-9])|(?<=\\n))(?:[spr]k[-_]|gh[opsur]_|github_pat_|glpat-|hf_|npm_|pypi-|gsk_|xai-"
        r"|whsec_|xox[a-z]-|xapp-|ya29\.|SG\.|AKIA|ASIA|AIza|eyJ)[\w.+/=-]{8,})",
        r"()\d(?:[ -]?\d){12,}|\b\d{3}-\d\d-\d{4}\b",
    )
]
_LONG_RUN = re.compile(r"[A-Za-z0-9+/_=-]{16,}")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_find_id = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{20}|[0-9a-f]{16}|[0-9a-f]{4}-[0-9a-f]{12}", re.IGNORECASE).search
_RANDOM_WORD_LENGTH = 3


def redacted(text: str) -> str:
    for rule in _RULES:
        text = rule.sub(rf"\1{MASK}", text)
    return _LONG_RUN.sub(lambda run: MASK if _looks_random(run[0]) else run[0], text)


def _looks_random(run: str) -> bool:
    """A name or a path is made of words. A key changes between digits and the two cases every few characters."""
    return _find_id(run) is not None or len(run) < _RANDOM_WORD_LENGTH * len(_WORDS.findall(run))
