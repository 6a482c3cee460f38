"""What the routes of the history share: reading a typed request, and answering when the database cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from aiohttp import hdrs, web
from msgspec import ValidationError, convert

from compat_http.wire import read_object, refusal
from loopsight.history.database import Database, Unavailable
from loopsight.runtime.run import Run

T = TypeVar("T")


async def read_body(request: web.Request, shape: type[T], error: str) -> T:
    """No body is the same as an empty object."""
    try:
        return convert(await read_object(request, error) if request.body_exists else {}, shape)
    except ValidationError as cause:
        raise refusal(web.HTTPBadRequest, error, str(cause)[:300]) from None


@contextmanager
def database_of(run: Run) -> Iterator[Database]:
    if run.database is None:
        raise refusal(web.HTTPServiceUnavailable, "no history", "the service was started with --disabled")
    try:
        yield run.database
    except Unavailable as cause:
        detail = f"nothing was changed: {cause.strerror}"
        raise refusal(
            web.HTTPServiceUnavailable, "history unavailable", detail, headers={hdrs.RETRY_AFTER: "5"}
        ) from None
