"""Someone who works incidents while the service is being killed, and checks that all it confirmed still holds."""

import http.client
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from tests.service import Service, eventually

PREFIX = "on-call"
SECONDS_BETWEEN_INCIDENTS = 0.25


def all_rows(service: Service, path: str, key: str) -> Iterator[dict[str, Any]]:
    """`path` has a query string."""
    cursor: str | None = ""
    while cursor is not None:
        page = service.get(f"{path}&cursor={cursor}").body
        yield from page[key]
        cursor = page["next"]


class OnCall:
    def __init__(self) -> None:
        self.confirmed: dict[str, set[str]] = {"stopped": set(), "acknowledged": set(), "dismissed": set()}
        """By state, the conversations whose incident must have it."""
        self.silences: set[str] = set()
        self._numbers = count()

    def work_until_killed(self, service: Service) -> None:
        with suppress(OSError, http.client.HTTPException):
            for number in self._numbers:
                self._work(service, f"{PREFIX}-{number}", is_false_alarm=bool(number % 2))
                time.sleep(SECONDS_BETWEEN_INCIDENTS)

    def check(self, service: Service) -> None:
        missing = {"silences": self.silences - {each["id"] for each in service.get("/api/silences").body}}
        for state, ids in self.confirmed.items():
            rows = all_rows(service, f"/api/incidents?state={state}&q={PREFIX}", "incidents")
            missing[f"{state} incidents"] = ids - {row["conversation_id"] for row in rows}
        for state, status in (("stopped", 409), ("dismissed", 200)):
            verdicts = {id: service.get(f"/api/conversations/{id}/verdict").status for id in self.confirmed[state]}
            missing[f"verdicts of {state} runs"] = {id for id, verdict in verdicts.items() if verdict != status}
        for what, ids in missing.items():
            if ids:
                raise SystemExit(f"{len(ids)} confirmed {what} were lost, such as {min(ids)}")

    def _work(self, service: Service, id: str, is_false_alarm: bool) -> None:
        def post(path: str, body: object = None) -> Any:
            if (answer := service.post(path, body)).status != 200:
                raise SystemExit(f"{path} answered {answer.status}: {answer.body}")
            return answer.body

        service.ingest(f"{id}-a", f"{id}-b", sessionId=id)
        post(f"/api/conversations/{id}/stop")
        self.confirmed["stopped"].add(id)
        silence = {"matchers": [{"name": "conversation_id", "value": id}], "endsAt": time.time() + 86_400}
        self.silences.add(post("/api/silences", silence)["silenceID"])
        [incident] = eventually(lambda: service.get(f"/api/incidents?conversation={id}").body["incidents"])
        post(f"/api/incidents/{incident['id']}/acknowledge")
        self.confirmed["acknowledged"].add(id)
        if is_false_alarm:
            self.confirmed["stopped"].remove(id)
            post(f"/api/incidents/{incident['id']}/dismiss")
            self.confirmed["dismissed"].add(id)
