"""Plants words in every kind of text, and tries to get them back from all that loopsight stores and sends."""

import json
import re
import time
import zlib
from base64 import b64decode
from contextlib import suppress
from itertools import pairwise

import msgspec
import xxhash

from engine.secret import Keyed
from loopsight.storage import checkpoint
from loopsight.storage.disk import DiskHealth
from loopsight.storage.intake_journal import IntakeJournal
from tests.inputs import builders as b
from tests.inputs.restarts import Restartable
from tests.secret import SECRET
from tests.service import eventually, running, send
from tests.signals.backend import Backend
from tests.spans.driver import message

PLANTED = "divorce lawyer patient positive pregnancy tested".split()
OTHERS = "harvest meadow lantern triangle moonlight violin".split()
"""Each is as long as its counterpart, since sizes are stored."""
LAPS = 8


def spans(text, word):
    common = {"gen_ai.agent.name": "a", "gen_ai.conversation.id": "c"}
    said = {"gen_ai.input.messages": message("user", text), "gen_ai.output.messages": message("assistant", text)}
    made = [b.span("invoke_agent a", 1, 0, LAPS + 1, {"gen_ai.operation.name": "invoke_agent", **common, **said})]
    tools = [
        {"gen_ai.tool.name": f"https://ann:{word}@api.test/search?q={word}"},
        {"gen_ai.tool.name": "save", "error.type": "ValueError"},
        {"gen_ai.tool.name": "ask_expert", "gen_ai.transfer.target.name": "expert"},
    ]
    call = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.call.arguments": word,
        "gen_ai.tool.call.result": text,
    }
    for lap in range(LAPS):
        for values in ({"gen_ai.operation.name": "chat", **said}, *(call | tool for tool in tools)):
            made.append(b.span("step", len(made) + 1, lap + 0.1, lap + 0.2, common | values, parent=1))
    return b.traces(made)


def requests(words, at=0):
    """Each input's route or file, and its body. Transcripts begin `at` seconds after T0."""
    text, word = " ".join(words), words[0]
    codex = {"conversation.id": "x", "prompt": text, "tool_name": "shell", "arguments": word, "output": text}
    claude = [
        b.claude_event("user_prompt", 0, prompt=text),
        b.claude_event("tool_result", 1, tool_name="Bash", tool_input=word, success="false", error=text),
    ]
    posted = [
        ("/v1/traces", spans(text, word)),
        ("/v1/logs", b.logs(claude)),
        (
            "/v1/logs",
            b.logs([b.record(0, codex | {"event.name": f"codex.{kind}"}) for kind in ("user_prompt", "tool_result")]),
        ),
        ("/trace", {"type": "tool_call", "agent": "a", "tool": "t", "input": word, "output": text}),
        ("/ingest", {"source": "a", "target": f"/hook?key={word}", "metadata": {"note": text, "title": [word]}}),
    ]
    transcripts = {
        "claude.jsonl": [
            b.claude_user(at, text),
            b.claude_reply(at + 1, "m", {"type": "text", "text": text}),
            b.claude_reply(at + 1, "m", b.tool_use("t", "Task", prompt=text)),
            b.claude_result(at + 2, "t", text),
        ],
        "claw.jsonl": [*b.claw_lap(at, command=text), b.claw(at + 1, "user", text)],
    }
    return [
        *((route, json.dumps(body).encode()) for route, body in posted),
        *((name, b.jsonl(entries).encode()) for name, entries in transcripts.items()),
    ]


def traces_of(guess, keyed):
    """What a guess would have left behind: itself, a common hash of it, or a digest made with `keyed`."""
    numbers = [zlib.crc32(guess), xxhash.xxh32_intdigest(guess), xxhash.xxh3_64_intdigest(guess), keyed.digest(guess)]
    numbers.append(xxhash.xxh3_64_intdigest(guess) >> 11)
    yield from (guess, keyed.marks([xxhash.xxh3_128_digest(guess)]), xxhash.xxh3_128_digest(guess)[:4])
    for number in numbers:
        size = 4 if number < 2**32 else 8
        yield from (b"%d" % number, b"%x" % number, number.to_bytes(size), number.to_bytes(size, "little"))


def recovered(evidence, secret):
    """The words of the list that show in the evidence, alone or with their neighbours."""
    for text in re.findall(rb'"([\w+/]{6,}=*)"', evidence):
        with suppress(ValueError):
            evidence += b64decode(text)
    guesses = [*zip(PLANTED), *pairwise(PLANTED), PLANTED]
    found = [
        words for words in guesses if any(t in evidence for t in traces_of(" ".join(words).encode(), Keyed(secret)))
    ]
    return {word for words in found for word in words}


def test_a_word_list_recovers_nothing_from_a_live_run_without_the_secret(tmp_path):
    watched = tmp_path / "watched"
    watched.mkdir()
    with Backend() as backend:
        flags = "--export-steps", "--export-ingest-spans", "--watch", watched
        with running("serve", *flags, env=backend.env, log_dir=tmp_path / "logs") as service:
            for route, body in requests(PLANTED, time.time() - b.T0):
                if route.startswith("/"):
                    assert send(service.port, "POST", route, body).status in (200, 204)
                else:
                    (watched / route).write_bytes(body)
            eventually(lambda: service.summary()["health"]["transcript_lines_mapped"] == 7)
            assert service.settled_summary()["alerts"]
            shown = [str(service.get(path).body) for path in ("/", "/api/summary", "/health", "/metrics")]
            service.stop()
            shown.append(service.output)
    assert backend.events("loopsight.steps")
    stored = [path.read_bytes() for path in service.log_dir.rglob("*") if path.is_file()]
    evidence = b"\n".join([*stored, *(body for *_, body in backend.taken), *map(str.encode, shown)])
    assert SECRET not in evidence
    assert not recovered(evidence, b"")
    assert recovered(evidence, SECRET) == set(PLANTED)


def leaves(value):
    if isinstance(value, dict):
        value = list(value.items())
    return {leaf for item in value for leaf in leaves(item)} if isinstance(value, list | tuple) else {value}


def stored_values(folder, words, secret):
    with Restartable(folder, secret=secret) as service:
        service.follow_transcripts()
        for request in requests(words):
            service.send(*request)
        service.wait(5)
        service.complete(service.run.checkpoint(service.intake.positions, []))
        path = service.run.folder.path
    with (path / checkpoint.NAME).open("rb") as file:
        frames = list(map(msgspec.msgpack.decode, checkpoint._frames(file)))
    del frames[0]["position"]  # The timeline's length, which varies with the digits of its digests.
    timeline = list(map(json.loads, (path / "timeline.jsonl").read_bytes().splitlines()))
    return leaves([frames, timeline, list(IntakeJournal(path, 0, DiskHealth()).read(object))])


def test_every_stored_value_that_depends_on_the_text_depends_on_the_secret(tmp_path):
    """This finds a hash of any kind or width, which the word list would have to know of."""
    ours = stored_values(tmp_path / "ours", PLANTED, SECRET)
    with_other_words = stored_values(tmp_path / "words", OTHERS, SECRET)
    with_other_secret = stored_values(tmp_path / "secret", PLANTED, b"another")
    assert (ours - with_other_words) & with_other_secret == set()
