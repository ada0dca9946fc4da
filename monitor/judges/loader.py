"""Loading of judge files: the shipped ones, overridden by those in the judges directory."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from pathlib import Path

from monitor.config.yaml_loader import InvalidFileError, YamlDocument, load_document
from monitor.domain.errors import MonitorError
from monitor.domain.judge import JudgeFile
from monitor.judges.core.local_evaluation import find_local_rule_errors
from monitor.judges.core.selection import select_judge_files, select_shadow_judge_files
from monitor.paths import PROMPTS_DIRECTORY

#: Used if `judges_dir` is not set. Relative to the working directory.
DEFAULT_JUDGES_DIRECTORY = Path("prompts")
#: The subdirectory of a judges directory for judges that only evals use.
EVAL_JUDGES_SUBDIRECTORY = "evals"
JUDGE_FILE_SUFFIXES = (".yaml", ".yml")

#: The shipped signals that a signal of the same name in the judges directory replaces.
OVERRIDABLE_SIGNAL_NAMES = frozenset({"agent_error"})

MAX_SIGNALS = 50
#: OpenAI's limit on the enum values of one schema.
MAX_ENUM_VALUES = 1000

type JudgeDocument = YamlDocument[JudgeFile]


def load_judge_files(directory: Path | None) -> list[JudgeFile]:
    """Return the shipped judges, then those in `directory` sorted by name.

    A judge in `directory` replaces a shipped judge with the same `name`. Raises InvalidFileError
    with the errors of every file.
    """
    return [document.content for document in load_judge_documents(directory)]


def load_judge_documents(directory: Path | None) -> list[JudgeDocument]:
    """Return the same judges as `load_judge_files`, with their paths and line numbers."""
    documents = _load_directory(PROMPTS_DIRECTORY)
    if directory is not None:
        custom_documents = _load_directory(directory)
        custom_signal_names = {
            *document.content.signals
            for document in custom_documents.values()
            if not (document.content.shadow and document.content.shadow.replaces in documents)
        }
        overridden_names = custom_signal_names & OVERRIDABLE_SIGNAL_NAMES
        documents = {
            name: _remove_signals(document, overridden_names)
            for name, document in documents.items()
        } | custom_documents
    errors = list(_find_shadow_errors(documents))
    for call_files in _iter_call_files([document.content for document in documents.values()]):
        errors += _find_call_conflicts([documents[file.name] for file in call_files])
    if errors:
        raise InvalidFileError(*dict.fromkeys(errors))
    return list(documents.values())


def read_directory_snapshot(directory: Path | None) -> object:
    """Return a value that changes whenever a judge file in `directory` does. Parses nothing."""
    if directory is None:
        return None
    try:
        return [(path.name, path.read_bytes()) for path in list_judge_paths(directory)]
    except OSError as error:
        return error.errno


def list_judge_paths(directory: Path) -> list[Path]:
    """Return the sorted paths of the judge files directly in `directory`. Raises OSError."""
    # Editors and archive tools create hidden files, such as ._support.yaml.
    return [
        path
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in JUDGE_FILE_SUFFIXES and not path.name.startswith(".")
    ]


def list_eval_judge_paths(directory: Path) -> list[Path]:
    """Return the paths of the eval-only judges of `directory`, or [] if they cannot be listed."""
    try:
        return list_judge_paths(directory / EVAL_JUDGES_SUBDIRECTORY)
    except OSError:
        return []


def format_duplicate_name_error(name: str, location: str, first_location: str) -> str:
    """Return the error for two files in one directory that have the same `name`."""
    return f"{location}: the judge `{name}` is also at {first_location}; rename one"


def _load_directory(directory: Path) -> dict[str, JudgeDocument]:
    """Return the judges in `directory`, keyed and sorted by name."""
    try:
        paths = list_judge_paths(directory)
    except OSError as error:
        raise MonitorError(
            f"Cannot read judges from {directory}: {error.strerror}. "
            "Set MONITOR_JUDGES_DIR to the directory that contains your judge files."
        ) from None
    documents: dict[str, JudgeDocument] = {}
    errors: list[str] = []
    for path in paths:
        try:
            document = load_document(path, JudgeFile)
        except InvalidFileError as error:
            errors += error.errors
            continue
        name = document.content.name
        if name in documents:
            location = document.get_location("name")
            first_location = documents[name].get_location("name")
            errors.append(format_duplicate_name_error(name, location, first_location))
        else:
            documents[name] = document
    if errors:
        raise InvalidFileError(*errors)
    return dict(sorted(documents.items()))


def _remove_signals(document: JudgeDocument, names: set[str]) -> JudgeDocument:
    file = document.content
    signals = {name: signal for name, signal in file.signals.items() if name not in names}
    thresholds = {name: value for name, value in file.tests.thresholds.items() if name in signals}
    tests = file.tests.model_copy(update={"thresholds": thresholds})
    return replace(document, content=file.model_copy(update={"signals": signals, "tests": tests}))


def _iter_call_files(files: Sequence[JudgeFile]) -> Iterator[list[JudgeFile]]:
    """Yield each combination of `files` that the daemon can send in one call."""
    # "" represents every project that no routing rule names.
    projects = {"", *(project for file in files for project in file.rule.projects)}
    for project in sorted(projects):
        yield select_judge_files(files, project)
        shadow_files, _ = select_shadow_judge_files(files, project)
        yield shadow_files


def _find_shadow_errors(documents: Mapping[str, JudgeDocument]) -> Iterator[str]:
    active_names = [name for name, document in documents.items() if not document.content.shadow]
    for document in documents.values():
        shadow = document.content.shadow
        if shadow is None:
            continue
        if document.content.rule.runner != "daemon":
            yield (
                f"{document.get_location('shadow')}: only the daemon runs a shadow; "
                "remove `shadow` or `runner: langsmith`"
            )
        elif shadow.replaces is not None and shadow.replaces not in active_names:
            yield (
                f"{document.get_location('shadow', 'replaces')}: no such judge is in use; "
                "give the shadow a unique `name`, and set `replaces` to one of: "
                f"{', '.join(active_names)}"
            )


def _find_call_conflicts(documents: Sequence[JudgeDocument]) -> Iterator[str]:
    """Yield the errors that prevent individually valid `documents` from sharing one call."""
    documents_by_signal: dict[str, JudgeDocument] = {}
    enum_value_count = 0
    for document in documents:
        for name, signal in document.content.signals.items():
            first_document = documents_by_signal.setdefault(name, document)
            if first_document is not document:
                yield _format_duplicate_signal_error(name, document, first_document)
            enum_value_count += len(signal.values)
            if len(documents_by_signal) > MAX_SIGNALS or enum_value_count > MAX_ENUM_VALUES:
                yield (
                    f"{document.get_location('signals', name)}: one call allows at most "
                    f"{MAX_SIGNALS} signals with {MAX_ENUM_VALUES:,} values in total; remove some"
                )
                return
    signals = {
        name: document.content.signals[name] for name, document in documents_by_signal.items()
    }
    for name, message in find_local_rule_errors(signals):
        yield f"{documents_by_signal[name].get_location('signals', name, 'local')}: {message}"


def _format_duplicate_signal_error(
    name: str, document: JudgeDocument, first_document: JudgeDocument
) -> str:
    fix = "rename one"
    if first_document.path.parent == PROMPTS_DIRECTORY != document.path.parent:
        fix = f"rename yours, or replace that judge with `name: {first_document.content.name}`"
    location = document.get_location("signals", name)
    first_location = first_document.get_location("signals", name)
    return f"{location}: the signal `{name}` is also at {first_location}; {fix}"
