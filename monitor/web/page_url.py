"""The URL of the current page, from which its links to variants of itself are built."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self
from urllib.parse import parse_qsl

from msgspec import Struct

from monitor.web.urls import build_url

#: A position in a list, which does not apply to the list of another period, filter or project.
PAGING_PARAMETERS = ("page", "before", "after")


class PageUrl(Struct, frozen=True):
    """A path and the (name, value) pairs of its query."""

    path: str
    parameters: Sequence[tuple[str, str]]

    @classmethod
    def from_text(cls, url: str) -> Self:
        """Parse a path with an optional query."""
        path, _, query = url.partition("?")
        return cls(path, parse_qsl(query))

    def build_link(self, **changes: object) -> str:
        """Return this URL without its paging parameters, and with `changes`. None removes one."""
        values_by_name = defaultdict(list)
        for name, value in self.parameters:
            if value and name not in PAGING_PARAMETERS:
                values_by_name[name].append(value)
        return build_url(self.path, **values_by_name | changes)

    def remove_parameters(self, *names: str) -> Self:
        """Return a copy without the parameters `names`."""
        return type(self)(self.path, [pair for pair in self.parameters if pair[0] not in names])
