"""Tells whether all pages of an answer of Langfuse's API were given."""

from collections.abc import Iterator, Mapping

from otel_receiver.scalars import count_of


class Pages:
    def __init__(self) -> None:
        self._numbered: set[tuple[int, int, int]] = set()
        """Each page's number, with its list's totals of pages and items, which may grow from one page to the next."""
        self._has_cursor: set[bool] = set()
        """Of the pages without numbers, all but the last have a cursor."""

    def add(self, meta: Mapping[str, object]) -> None:
        """Takes keys in lower case and without underscores."""
        page, pages, items = (count_of(meta.get(key)) for key in ("page", "totalpages", "totalitems"))
        if not page:
            self._has_cursor.add(bool(meta.get("cursor")))
        elif page <= pages:
            self._numbered.add((page, pages, items))

    def losses(self) -> Iterator[str]:
        of_all_lists = sum(pages for page, pages, _ in self._numbered if page == 1)
        expected = max([of_all_lists, *(pages for _, pages, _ in self._numbered)])
        if (given := len(self._numbered)) < expected:
            yield f"Langfuse's answer has {expected:,} pages, and only {given:,} of them came; fetch the others too"
        if self._has_cursor == {True}:
            yield "Langfuse's answer goes on after the last page that came; fetch the others with its cursor"
