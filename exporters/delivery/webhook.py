"""One attempt to post JSON to a webhook or a chat service."""

import json
import re
from contextlib import suppress

from exporters.delivery.http import Answer, HttpClient, seconds_until
from exporters.delivery.sender import Delivered, Outcome, Rejected, Retryable

TIMEOUT = 10.0


async def post_json(url: str, body: object) -> Outcome:
    client = HttpClient(url.strip(), {"content-type": "application/json"}, TIMEOUT)
    try:
        answer = await client.post(json.dumps(body).encode())
    finally:
        await client.close()
    if not isinstance(answer, Answer):
        return answer
    return Delivered() if answer.status < 300 else _refusal(answer, url)


def _refusal(answer: Answer, url: str) -> Retryable | Rejected:
    text, retry_after = answer.body.decode(errors="replace"), answer.retry_after
    detail: object = text.strip()
    with suppress(ValueError, AttributeError, RecursionError):
        # Telegram and Discord explain themselves in JSON.
        fields = json.loads(text)
        detail = fields.get("description") or fields.get("message")
        retry_after = retry_after or str(fields.get("parameters", fields).get("retry_after", ""))
    reason = f"HTTP {answer.status}"
    # Servers echo what they were sent, so only a few plain words that are no part of the URL are passed on.
    plain = isinstance(detail, str) and re.fullmatch(r"[A-Za-z_ :]{1,80}", detail)
    if plain and not any(part in plain[0] for part in re.findall(r"[A-Za-z0-9]{4,}", url)):
        reason += f" ({detail})"
    if answer.status in (408, 425, 429) or answer.status >= 500:
        return Retryable(reason, seconds_until(retry_after))
    return Rejected(reason)
