"""A project's runs in their ingested form, indexed by id, run type and start time."""

import uuid
from bisect import bisect_left
from collections import defaultdict
from datetime import UTC, datetime


def format_iso_timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def parse_datetime(value):
    """Parse ISO 8601 text, which defaults to UTC, or a Unix time in milliseconds."""
    if not isinstance(value, str):
        return datetime.fromtimestamp(value / 1000, UTC)
    parsed = datetime.fromisoformat(value)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class FakeLangSmithProject:
    def __init__(self, name):
        self.name = name
        self.id = str(uuid.uuid4())
        #: "shortlived" is LangSmith's default. The fake deletes no runs in either tier.
        self.trace_tier = "longlived"
        self.runs = {}
        #: (start, id) by run id, for the runs that have a start time.
        self.sort_keys = {}
        #: Feedback ids by ("run", id) or ("thread", id).
        self.feedback = defaultdict(dict)
        #: v2 fields that replace the computed ones in query results, by run id.
        self.overrides = {}
        self._key_indexes = defaultdict(list)
        self._unsorted_indexes = set()

    def upsert_run(self, run):
        """Apply a post or a patch. They may arrive in either order."""
        stored = self.runs.setdefault(run["id"], {})
        stored.update({name: value for name, value in run.items() if value is not None})
        if run["id"] not in self.sort_keys and "start_time" in stored and "run_type" in stored:
            key = self.sort_keys[run["id"]] = (
                parse_datetime(stored["start_time"]).timestamp(),
                run["id"],
            )
            for is_root in (None, "parent_run_id" not in stored):
                for run_type in (None, stored["run_type"].upper()):
                    self._key_indexes[is_root, run_type].append(key)
                    self._unsorted_indexes.add((is_root, run_type))

    def iterate_keys_descending(self, is_root, run_type, start, before):
        """Iterate over the sort keys from time `start` up to the key `before`, newest first."""
        sorted_keys = self._key_indexes[is_root, run_type]
        if (is_root, run_type) in self._unsorted_indexes:
            self._unsorted_indexes.remove((is_root, run_type))
            sorted_keys.sort()
        low, high = bisect_left(sorted_keys, (start, "")), bisect_left(sorted_keys, before)
        keys = (sorted_keys[index] for index in range(high - 1, low - 1, -1))
        return (key for key in keys if key[1] in self.runs)
