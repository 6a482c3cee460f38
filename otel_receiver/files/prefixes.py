"""Takes off what Docker Compose and kubectl write before each line of a container's output."""

import re
from collections.abc import Iterator

from otel_receiver.files.records import LONG_LINE

_COLOUR = rb"(?:\x1b\[[\d;]{0,12}m)?"
_CONTAINER = rb"%b[\w.-]{1,128} +\|%b %b|\[pod/[\w./-]{1,512}\] " % (_COLOUR, _COLOUR, _COLOUR)
_PREFIX = re.compile(rb"(%b)?(?:\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) )?" % _CONTAINER)
PREFIXED_JSON = re.compile(rb"(?m)^(?!\{)%b\{" % _PREFIX.pattern)


def without_prefixes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The lines of several containers are interleaved, so each pretty-printed value is held until it is whole."""
    held: dict[bytes, list[bytes]] = {}
    size = 0
    for line in _lines(blocks):
        prefix = _PREFIX.match(line)
        container, text = (prefix[1] or b"", line[prefix.end() :]) if prefix else (b"", line)
        if container not in held and text.rstrip() != b"{":
            yield text
            continue
        held.setdefault(container, []).append(text)
        size += len(text)
        while held and (size > LONG_LINE or (container in held and text.startswith(b"}"))):
            value = b"".join(held.pop(next(iter(held)) if size > LONG_LINE else container))
            size -= len(value)
            yield value
    yield from map(b"".join, held.values())


def _lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A very long one comes in parts."""
    rest = b""
    for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        yield from (line + b"\n" for line in lines)
        if len(rest) > LONG_LINE:
            yield rest
            rest = b""
    yield rest
