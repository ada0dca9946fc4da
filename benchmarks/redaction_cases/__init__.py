"""Model-written redaction cases, one a line in the text files of this directory.

A value in «» must be redacted, and a value in ⟦⟧ must be kept. ` ¶ ` separates messages. A prefix
gives the role: `U:` user (the default), `A:` assistant, `C:` tool arguments, `T:` tool result and
`M:` metadata. A third of the cases, chosen by hash, was held out while the rules were written.
`difficult.txt` was written afterwards, in two batches, to find gaps. The rules were tuned to it.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_MARKERS = re.compile("[«»⟦⟧]")


class Case(NamedTuple):
    group: str
    line: str

    @property
    def is_held_out(self) -> bool:
        return self.group != "difficult" and hashlib.sha256(self.line.encode()).digest()[0] % 3 == 0

    @property
    def marked_parts(self) -> list[tuple[str, str]]:
        """Each message's role prefix and text, with the markers."""
        parts = self.line.split(" ¶ ")
        pairs = [
            (part[0], part[3:]) if re.match("[UACTM]: ", part) else ("U", part) for part in parts
        ]
        return [(role, text.replace("\\n", "\n")) for role, text in pairs]

    @property
    def parts(self) -> list[tuple[str, str]]:
        return [(role, _MARKERS.sub("", text)) for role, text in self.marked_parts]

    def list_values(self, markers: str) -> list[tuple[int, str]]:
        """Return the index of the part and the text of each value between `markers`."""
        pattern = f"{markers[0]}(.*?){markers[1]}"
        return [
            (index, value)
            for index, (_, text) in enumerate(self.marked_parts)
            for value in re.findall(pattern, text)
        ]

    def list_missed_values(self, outputs: Sequence[str]) -> list[str]:
        """Return the sensitive values of which `outputs` has any word of 3 or more characters."""
        missed = []
        for index, value in self.list_values("«»"):
            unmarked = _MARKERS.sub("", re.sub("«.*?»", " ", self.marked_parts[index][1]))
            output = re.sub(r"\[\w+:[0-9a-f]{4}\]|<[A-Z_]+>", " ", outputs[index])
            words = re.findall(r"\w{3,}", value) or [value]
            if any(output.count(word) > unmarked.count(word) for word in words):
                missed.append(value)
        return missed

    def list_lost_values(self, outputs: Sequence[str]) -> list[str]:
        """Return the needed values that `outputs` does not have in full."""
        return [value for index, value in self.list_values("⟦⟧") if value not in outputs[index]]


def load_cases() -> list[Case]:
    return [
        Case(path.stem, line)
        for path in sorted(Path(__file__).parent.glob("*.txt"))
        for line in path.read_text(encoding="utf-8").splitlines()
    ]
