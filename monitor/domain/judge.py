"""The schema of a judge file, and the judge that one or more files define."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    field_validator,
    model_validator,
)

from monitor.domain.signals import EMBEDDED_ONLY_FIELDS, Choice, Signal, YesNo
from monitor.domain.tally import NO_REQUEST, RESOLVED_VALUES
from monitor.domain.validation import NonEmptyText, StrictModel, build_validation_error

#: Keys that share an object with the signal names, in a judge's response or in a report.
RESERVED_SIGNAL_NAMES = (
    *("reasoning", "evidence", "containment", "automated_resolution"),
    *("sessions", "judged", "drops", "coverage", "states", "shares", "detector", "by"),
    *("open_sessions", "unthreaded_runs", "below_floor", "corrected", "unjudgeable"),
)
RESOLUTION_VALUES = ("confirmed", "assumed", "partial", "unresolved", "no_request")

_SIGNAL_NAME_PATTERN = "[a-z][a-z0-9_]{0,47}"


def _validate_signal_name(name: str) -> str:
    if not re.fullmatch(_SIGNAL_NAME_PATTERN, name):
        raise ValueError(
            "invalid signal name; use up to 48 of a-z, 0-9 and _, starting with a letter"
        )
    if name in RESERVED_SIGNAL_NAMES:
        raise ValueError(f"`{name}` is a reserved key in verdicts and reports; choose another name")
    return name


SignalName = Annotated[str, AfterValidator(_validate_signal_name)]


def _is_standard_resolution(signal: Signal) -> bool:
    return (
        isinstance(signal, Choice)
        and set(signal.choices) == set(RESOLUTION_VALUES)
        and set(signal.good) == set(RESOLVED_VALUES)
        and set(signal.ignore) == {NO_REQUEST}
    )


class JudgeRoutingRule(StrictModel):
    """The projects that a judge applies to, and its runner."""

    projects: tuple[NonEmptyText, ...] = ()
    """The LangSmith projects to judge. If empty, every monitored project."""
    runner: Literal["daemon", "langsmith"] = "daemon"
    """This daemon, or LangSmith's hosted multi-turn evaluator. Never both."""
    sample_rate: float | None = Field(None, gt=0, le=1)
    """The fraction of threads that LangSmith judges. The daemon uses the project's setting."""
    filter: str = ""
    """Which threads LangSmith judges, in its filter language."""

    @model_validator(mode="after")
    def _validate_runner_options(self) -> Self:
        if self.runner == "daemon" and (self.sample_rate or self.filter):
            raise ValueError(
                "`sample_rate` and `filter` require `runner: langsmith`; for the daemon, set "
                "`sample_rate`, `only` or `exclude` in monitor.toml"
            )
        return self

    def should_run_in_daemon(self, project: str) -> bool:
        """Return whether the daemon runs this judge on the project named `project`."""
        return self.runner == "daemon" and (not self.projects or project in self.projects)


class ShadowConfig(StrictModel):
    """Runs a judge on a sample of live sessions, without affecting the rates."""

    share: float = Field(gt=0, le=1)
    """The fraction of judged live sessions that get a second call."""
    replaces: NonEmptyText | None = None
    """The judge that this is a new version of."""


class JudgeTestConfig(StrictModel):
    """The test data and pass criteria for `monitor judges test`."""

    files: tuple[NonEmptyText, ...] = ()
    """Labelled conversations, relative to this file."""
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default={})
    """The minimum accuracy that passes, by signal."""


class JudgeFile(StrictModel):
    """The signals that a model assigns to each finished conversation."""

    name: NonEmptyText
    """Identifies the judge. A file named `support` here replaces the shipped one."""
    description: str = ""
    """Documentation. It is not sent to the model."""
    instructions: str = ""
    """Guidance for the model that applies to every signal."""
    signals: dict[SignalName, Signal] = Field(
        min_length=1,
        json_schema_extra={
            "propertyNames": {
                "pattern": f"^{_SIGNAL_NAME_PATTERN}$",
                "not": {"enum": [*RESERVED_SIGNAL_NAMES]},
            }
        },
    )
    """The signals, each under the name that it has in metrics and reports."""
    rule: JudgeRoutingRule = JudgeRoutingRule()
    """The projects that the judge applies to, and its runner."""
    shadow: ShadowConfig | None = None
    """Set this to run the judge on a sample of live sessions, without affecting the rates."""
    tests: JudgeTestConfig = JudgeTestConfig()
    """The tests that the judge must pass."""

    @model_validator(mode="after")
    def _validate_threshold_names(self) -> Self:
        for name in self.tests.thresholds.keys() - self.signals.keys():
            message = f"not a signal of this file; expected one of {', '.join(self.signals)}"
            raise build_validation_error("tests", "thresholds", name, message=message)
        return self

    @field_validator("signals")
    @classmethod
    def _validate_standard_signals(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        """Require `resolution` and `handed_off`, if present, to keep their standard values."""
        if "resolution" in signals and not _is_standard_resolution(signals["resolution"]):
            raise build_validation_error(
                "resolution",
                message="the rates depend on this signal; keep it a choice of "
                f"{', '.join(RESOLUTION_VALUES)}, with `good: [confirmed, assumed]` and "
                "`ignore: [no_request]`, or give your signal another name",
            )
        if "handed_off" in signals and not isinstance(signals["handed_off"], YesNo):
            raise build_validation_error(
                "handed_off",
                message="the rates depend on this signal; keep `type: yes_no`, or give your "
                "signal another name",
            )
        return signals

    @field_validator("signals")
    @classmethod
    def _require_embedded_standard_signals(cls, signals: dict[str, Signal]) -> dict[str, Signal]:
        for name in ("resolution", "handed_off"):
            if name in signals and not signals[name].embedded:
                message = "the rates depend on this signal; remove `embedded: false`"
                raise build_validation_error(name, "embedded", message=message)
        return signals


class Judge(StrictModel):
    """Everything that determines a verdict. It combines judge files into one model call."""

    model: str
    instructions: str
    context: str = ""
    """Project-specific background for the model, such as a support policy."""
    signals: dict[str, Signal]
    notes: dict[str, str] = Field(default={})
    """By signal, the description of a note that the model writes just before the value."""

    @classmethod
    def from_files(
        cls,
        files: Sequence[JudgeFile],
        model: str,
        context: str = "",
        notes: dict[str, str] | None = None,
    ) -> Judge:
        """Combine the instructions and signals of `files`, in order."""
        instructions = [file.instructions.strip() for file in files if file.instructions]
        return cls(
            model=model,
            instructions="\n\n".join(instructions),
            context=context,
            signals={name: signal for file in files for name, signal in file.signals.items()},
            notes=notes or {},
        )

    def copy_with_model(self, model: str) -> Judge:
        """Return the same rubric for `model`. `model_copy` would keep the cached versions."""
        return Judge(
            **{name: getattr(self, name) for name in Judge.model_fields} | {"model": model}
        )

    @cached_property
    def version(self) -> str:
        """A hash of everything that the model receives.

        Defaults are excluded, so that a release that adds an option does not change it.
        """
        hosted_exclusions = {"signals": {"__all__": set(EMBEDDED_ONLY_FIELDS)}}
        excluded_fields = None if self._is_embedded else hosted_exclusions
        return _hash_definition(
            self.model_dump_json(exclude_defaults=True, exclude=excluded_fields)
        )

    @cached_property
    def signal_versions(self) -> Mapping[str, str]:
        """By signal, a hash of its rubric and of the model, instructions and context.

        Adding, removing, reordering or editing other signals does not change it, except for those
        that the embedded judge's rules read with `given`.
        """
        versions: dict[str, str] = {}
        for name, signal in self.signals.items():
            parts = [self.model, self.instructions, self.context, name, signal.dump_rubric()]
            parts.append(self.notes.get(name, ""))
            if self._is_embedded and signal.local:
                parts.append(signal.local.model_dump_json(exclude_defaults=True))
                provided_names = {given for rule in signal.local.rules for given in rule.given}
                parts += [versions.get(given, "") for given in sorted(provided_names)]
            versions[name] = _hash_definition(repr(parts))
        return versions

    @property
    def answered_signals(self) -> dict[str, Signal]:
        """The signals that have a value in this judge's verdicts."""
        return {
            name: signal
            for name, signal in self.signals.items()
            if signal.embedded or not self._is_embedded
        }

    @property
    def _is_embedded(self) -> bool:
        return self.model.partition(":")[0].lower() == "local"


def _hash_definition(definition: str) -> str:
    return sha256(definition.encode()).hexdigest()[:12]
