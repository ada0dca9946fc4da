"""Numbered pages of a list. The macro `render_pagination` renders the count and the links."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Self

from fastapi import Depends, Query
from msgspec import Struct

from monitor.domain.errors import MonitorError

DEFAULT_PAGE_SIZE = 50


class Pagination(Struct, frozen=True):
    """One page of a list of `total_count` items."""

    #: 1-based.
    page_number: int
    page_size: int
    total_count: int

    @classmethod
    def from_count(
        cls, total_count: int, page_number: int, page_size: int = DEFAULT_PAGE_SIZE
    ) -> Self:
        """Return page `page_number`, or the last page if the list has become shorter than that."""
        page_count = max(math.ceil(total_count / page_size), 1)
        return cls(min(page_number, page_count), page_size, total_count)

    @property
    def offset(self) -> int:
        """The index of the page's first item."""
        return (self.page_number - 1) * self.page_size

    @property
    def end(self) -> int:
        """The index after the page's last item."""
        return min(self.offset + self.page_size, self.total_count)

    def select_items[T](self, items: Sequence[T]) -> Sequence[T]:
        """Return the page's part of `items`, which is the whole list."""
        return items[self.offset : self.end]


def _parse_page_number(
    text: Annotated[str, Query(alias="page", description="A page number. Defaults to 1.")] = "",
) -> int:
    text = text.strip() or "1"
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise MonitorError(f"page must be a positive integer, got {text[:50]!r}.")
    return int(text)


#: The `page` query parameter.
PageNumberDependency = Annotated[int, Depends(_parse_page_number)]
