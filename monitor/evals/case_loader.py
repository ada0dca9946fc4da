"""Collection of a suite's cases from its file, included files and LangSmith datasets."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from pydantic import ValidationError

from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError, YamlDocument, parse_document
from monitor.domain.errors import MonitorError, list_validation_errors
from monitor.evals.core.suite import CaseFile, EvalCase, EvalSuite
from monitor.evals.suite_files import load_cases
from monitor.transcripts.redaction import Redactor
lazy from monitor.evals.langsmith_datasets import fetch_dataset_cases

_DATASET_PREFIX = "langsmith:"
_MAX_SLUG_SOURCE_LENGTH = 200
_MAX_SLUG_WORDS = 8
_MAX_SLUG_LENGTH = 60
#: Apostrophes, and the hash in a redaction placeholder such as `[email:1a2b]`.
_SLUG_IGNORED_TEXT = re.compile(r":\w{4}\]|['\u2019]")


class LocatedCase(Struct, frozen=True):
    """A case, and its `file:line` location for error messages."""

    case: EvalCase
    location: str


async def load_suite_cases(
    document: YamlDocument[EvalSuite], settings: Settings
) -> list[LocatedCase]:
    """Return the cases under `include`, then those under `cases`. Raise InvalidFileError."""
    cases = []
    for index, name in enumerate(document.content.include):
        location = document.get_location("include", index)
        if name.lower().startswith(_DATASET_PREFIX):
            dataset_name = name[len(_DATASET_PREFIX) :].strip()
            cases += await _load_dataset_cases(dataset_name, location, settings)
            continue
        path = document.path.parent / name
        if not path.is_file():
            raise InvalidFileError(
                f"{location}: file {path} not found; use a path relative to the suite's directory"
            )
        cases += _locate_cases(load_cases(path))
    return cases + _locate_cases(document)


def validate_case_file(path: Path, text: str) -> list[str]:
    """Return the ids of the cases in the YAML `text`. Raise InvalidFileError, naming `path`."""
    cases = _locate_cases(parse_document(path, text, CaseFile))
    if not cases:
        raise InvalidFileError(f"{path}:1: the file has no case; add one")
    case_ids = assign_case_ids([located_case.case for located_case in cases])
    if errors := find_duplicate_ids(case_ids, cases):
        raise InvalidFileError(*errors)
    return case_ids


def find_duplicate_ids(case_ids: Sequence[str], cases: Sequence[LocatedCase]) -> list[str]:
    """Return an error for each of `cases` whose id an earlier one has."""
    locations_by_id: dict[str, str] = {}
    errors = []
    for case_id, case in zip(case_ids, cases, strict=True):
        if other_location := locations_by_id.get(case_id):
            errors.append(
                f"{case.location}: the id `{case_id}` is also at {other_location}; rename one"
            )
        locations_by_id[case_id] = case.location
    return errors


def assign_case_ids(cases: Sequence[EvalCase]) -> list[str]:
    """Return each case's `id`, or else a unique slug of its first redacted words.

    Unlike an index, a slug does not change when other cases are added or reordered.
    """
    redactor = Redactor(b"")
    used_ids = {case.id for case in cases}
    last_suffix_by_slug: dict[str, int] = {}
    case_ids = []
    for case in cases:
        if case.id:
            case_ids.append(case.id)
            continue
        slug = _build_slug(case, redactor)
        case_id = slug
        while case_id in used_ids:
            last_suffix_by_slug[slug] = last_suffix_by_slug.get(slug, 1) + 1
            case_id = f"{slug}-{last_suffix_by_slug[slug]}"
        used_ids.add(case_id)
        case_ids.append(case_id)
    return case_ids


def _build_slug(case: EvalCase, redactor: Redactor) -> str:
    goal = case.user.goal if case.user else ""
    text = case.scripted_turns[0].input if case.scripted_turns else goal
    redacted_text = redactor.redact_and_truncate(text, _MAX_SLUG_SOURCE_LENGTH)
    words = re.findall(r"\w+", _SLUG_IGNORED_TEXT.sub("", redacted_text))
    slug = "-".join(words[:_MAX_SLUG_WORDS]).lower()
    return slug[:_MAX_SLUG_LENGTH].rstrip("-") or "case"


def _locate_cases(document: YamlDocument[EvalSuite] | YamlDocument[CaseFile]) -> list[LocatedCase]:
    return [
        LocatedCase(case, document.get_location("cases", index))
        for index, case in enumerate(document.content.cases)
    ]


async def _load_dataset_cases(
    dataset_name: str, location: str, settings: Settings
) -> list[LocatedCase]:
    try:
        examples = await fetch_dataset_cases(settings, dataset_name)
    except MonitorError as error:
        raise InvalidFileError(f"{location}: {error}") from None
    cases = []
    for example in examples:
        example_location = f"{location}: example {example['id']}"
        try:
            cases.append(LocatedCase(EvalCase.model_validate(example), example_location))
        except ValidationError as error:
            messages = [
                ": ".join((example_location, *map(str, key_path), message))
                for key_path, message in list_validation_errors(error)
            ]
            raise InvalidFileError(*messages) from None
    return cases
