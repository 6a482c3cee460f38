"""Gemini CLI's chats. A message is written again whenever its calls move on. Older versions keep one document."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from msgspec import Struct

from engine.content import Digester
from engine.seen_ids import SeenIds
from engine.steps import Step, clip
from otel_receiver.counts import Counts
from otel_receiver.decode import Fields, parse
from otel_receiver.programs import gemini
from otel_receiver.programs.agents import MAIN_AGENT, UNNAMED_SUBAGENT
from otel_receiver.programs.values import object_of
from otel_receiver.scalars import name_of, time_of
from otel_receiver.sessions.tasks import ByTask
from otel_receiver.sessions.threads import (
    UUID_LENGTH,
    Document,
    Source,
    Thread,
    Threads,
    Tokens,
    entry_time,
    name_in_path,
    stable_digest,
    stem_of,
    text_of,
)

SERVICE = "gemini-cli"
MAX_ENTRIES = 100_000
BURST_SECONDS = 1.0
"""Lines that the program writes in one go are no further apart."""

_ENDED = ("success", "error", "cancelled")
_NEVER_ASK = frozenset(
    "complete_task glob google_web_search grep_search list_directory read_file read_many_files write_todos".split()
)
_RESPONSE = "functionResponse"


class _Chat(Source):
    folder: str = ""
    """A subagent's chat is in a folder with the id of its root."""
    instance: str = ""
    compressed_at: float = 0.0
    """Compression writes the messages that it keeps once more, with new ids and times."""


class _Tokens(Struct, gc=False):
    input: Tokens | None = None
    output: Tokens | None = None
    cached: Tokens | None = None
    thoughts: Tokens | None = None
    tool: Tokens | None = None
    total: Tokens | None = None


class _Thought(Struct, gc=False):
    description: str = ""


class _ToolCall(Struct, gc=False):
    id: str = ""
    name: str = ""
    args: Any = None
    result: Any = None
    status: str = ""
    timestamp: str | float | None = None


class _Part(Struct, gc=False):
    """It leaves out a function's response, which its call has too."""

    text: str = ""


class _Message(Struct, rename="camel", gc=False):
    id: str = ""
    type: str = ""
    timestamp: str | float | None = None
    content: str | _Part | list[_Part | str] | None = None
    thoughts: list[_Thought] | None = None
    tokens: _Tokens | None = None
    model: str | None = None
    tool_calls: list[_ToolCall] | None = None

    @property
    def texts(self) -> list[str]:
        parts = self.content if isinstance(self.content, list) else [self.content or ""]
        return [text for part in parts if (text := part if isinstance(part, str) else part.text)]


class _Record(_Message, rename="camel", gc=False):
    session_id: str | None = None
    kind: str | None = None
    start_time: str | None = None
    last_updated: str | None = None
    messages: list[_Message] | None = None


class GeminiTranscripts:
    title = "Gemini CLI"
    dialect = "gemini-cli-transcript"
    service = SERVICE

    def __init__(self, counts: Counts, digester: Digester) -> None:
        self._digester = digester
        self.threads = Threads(SERVICE, counts, digester)
        self._seen = SeenIds(MAX_ENTRIES, counts.count_eviction)
        self._targets: ByTask[str] = ByTask(counts, digester)
        """The empty task stands for the latest."""

    @staticmethod
    def folders(home: Path, environ: Mapping[str, str]) -> list[Path]:
        return [Path(environ.get("GEMINI_CLI_HOME") or home) / ".gemini" / "tmp"]

    @staticmethod
    def recognises(fields: Fields) -> bool:
        return fields.keys() >= {"sessionId", "projectHash"} or bytes(fields.get("type", b"")) == b'"gemini"'

    def source_of(self, path: PurePath) -> Source:
        """A session is kept at chats/session-TIME-ID.jsonl, and a subagent's at chats/ROOT/ID.jsonl."""
        is_nested = path.parent.parent.name == "chats" or len(path.parent.name) == UUID_LENGTH
        folder = name_in_path(path.parent.name) if is_nested else ""
        return _Chat(stem_of(path), MAIN_AGENT, folder=folder, instance=stem_of(path))

    def parse(self, text: bytes, source: Source) -> tuple[float, Document] | None:
        """Lines that patch, reorder or rewind the history give no step, since what they take back was paid for."""
        assert isinstance(source, _Chat)
        record = parse(text, _Record)
        if record.session_id and not record.type:
            _read_header(record, source)
        messages = [each for each in record.messages or [record] if each.type in ("gemini", "error") or each.texts]
        entry = Document((entry_time(message.timestamp), message) for message in messages)
        if not entry:
            return None
        time, first = entry[0]
        return max([time, *(time_of(call.timestamp) for call in first.tool_calls or ())]), entry

    def identity(self, time: float, entry: Document, source: Source) -> int:
        _, last = entry[-1]
        return stable_digest(last.id, time, last.tokens, [(call.id, call.status) for call in last.tool_calls or ()])

    def steps(self, time: float, entry: Document, source: Source) -> list[Step]:
        assert isinstance(source, _Chat)
        instance = "" if source.agent == MAIN_AGENT else source.instance
        thread = source.thread = self.threads.get(source.conversation, instance, source.agent, instance)
        steps: list[Step] = []
        for written, message in entry:
            if message.type == "gemini":
                steps += self._reply(written, thread, message)
            elif not self._seen.add((message.id, written)):
                continue
            elif message.type == "user":
                steps += self._prompt(written, thread, source, message.texts)
            elif message.type == "error":
                steps += thread.end_run(written)
        return steps

    def _prompt(self, time: float, thread: Thread, chat: _Chat, texts: list[str]) -> list[Step]:
        if any(text.lstrip().startswith(gemini.SNAPSHOT) for text in texts):
            chat.compressed_at = time
        text = "\n".join(filter(gemini.is_typed, texts))
        if thread.instance:
            if thread.agent == UNNAMED_SUBAGENT:
                thread.agent = self._targets.get(text, thread.agent, within=thread.conversation)
            return []
        key = thread.conversation, self._digester.prompt(text)
        if not text or (not self._seen.add(key) and time - chat.compressed_at < BURST_SECONDS):
            return []
        # A reply's first line does not show whether calls follow, so a run is known to be over only now.
        return thread.end_run(time) + thread.user_turn(time, text)

    def _reply(self, time: float, thread: Thread, message: _Message) -> list[Step]:
        """A message without tokens is the program's own, or only holds the calls of the reply before it."""
        thread.model = name_of(message.model) or thread.model
        if thread.agent == UNNAMED_SUBAGENT:  # Its prompt was not the task word for word.
            thread.agent = self._targets.get("", thread.agent, within=thread.conversation)
        is_new = message.tokens is not None and self._seen.add((message.id, time))
        steps = thread.settle() if is_new else []
        calls: list[Step] = []
        began = ended = time
        for call in message.tool_calls or ():
            # Older versions add the calls of a reply without words or thoughts to the message before it.
            if (at := max(ended, time_of(call.timestamp))) > ended + BURST_SECONDS:
                began = ended
            calls += self._call(began, ended := at, thread, (message.id, time), call)
        # No line says that a call waits for approval, and none ends before all of its reply's calls have.
        awaited = tuple(call.tool for call in thread.calls.values())
        announced = awaited if all(tool in _NEVER_ASK for tool in awaited) else ()
        step = thread.model_call(time, announced=announced, calls=0)
        if is_new and (tokens := message.tokens):
            thread.running = not thread.instance
            step.calls, step.cache_read_tokens = 1, tokens.cached or 0
            counts = tokens.input, tokens.tool, tokens.output, tokens.thoughts, tokens.total
            step.input_tokens, step.output_tokens = gemini.tokens_of(*(count or 0 for count in counts))
            step.said = thread.said(message.texts) or thread.said(each.description for each in message.thoughts or ())
        return [*steps, step, *calls] if is_new or announced else calls

    def _call(self, time: float, ended: float, thread: Thread, message: object, call: _ToolCall) -> list[Step]:
        call_id, steps = clip(call.id), []
        if self._seen.add((message, call.id)):
            if gemini.is_agent_tool(call.name):
                target, task = gemini.subagent_of(call.name, call.args)
                for each in ("", text_of(task)):
                    self._targets.put(each, target, within=thread.conversation)
                steps = thread.call_agent(time, call_id, target, task)
            else:
                steps = thread.call_tool(time, call_id, clip(call.name), gemini.arguments_of(call.name, call.args))
        if call.status in _ENDED and (opened := thread.calls.pop(call_id, None)):
            output = None if call.status == "cancelled" else _output_of(call)
            text, failed, exit_code = (None, False, 0) if output is None else gemini.result_of(call.name, output)
            steps.append(
                thread.finish(ended, opened, text, failed=failed or call.status == "error", exit_code=exit_code)
            )
        return steps


def _read_header(header: _Record, chat: _Chat) -> None:
    session = name_of(header.session_id)
    if header.kind == "subagent":
        chat.agent, chat.conversation = UNNAMED_SUBAGENT, chat.folder or session
    else:
        chat.conversation = session
    # A document that is resumed is written out again as lines.
    if (updated := time_of(header.last_updated)) > time_of(header.start_time) + BURST_SECONDS and not header.messages:
        chat.inherited_before = updated + 0.001


def _output_of(call: _ToolCall) -> str | None:
    """The result may hold the responses to other calls as well, and the files that the call read."""
    if call.result is None:
        return None
    parts = call.result if isinstance(call.result, list) else [call.result]
    responses = [object_of(part[_RESPONSE]) for part in parts if isinstance(part, dict) and _RESPONSE in part]
    own = next((each for each in responses if each.get("id") == call.id), responses[0] if responses else {})
    response = object_of(own.get("response"))
    attached = [part for part in (own.get("parts"), *parts) if part and _RESPONSE not in object_of(part)]
    return text_of([response.get("error") or response.get("output", response or None), *attached])
