"""Conversation templates for the simulated help desk.

A scenario defines the turns of a visit as phrase names, and a topic provides the phrases.
"""

from collections.abc import Collection, Iterator
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any

import msgspec
from msgspec import Struct
lazy from ruamel.yaml import YAML

from monitor.domain.json import encode_json

HANDOFF_TOOL = "transfer_to_human"
DEPARTMENT_WEIGHTS = frozendict(it=5, hr=3, legal=2)
#: The keys of two topics in topics/shared.yaml.
BROKEN_TOPIC = "locked_account"
NEW_TOPIC = "parking_permit"

_PARAMETER_NAMES_BY_TOOL = frozendict({"search_kb": "query", HANDOFF_TOOL: "queue"})

#: The template, or the alternative templates, of each phrase by name.
Phrases = dict[str, str | list[str]]


class TurnTemplate(Struct, forbid_unknown_fields=True):
    """One turn of a scenario. Each value is the name of a phrase."""

    user: str
    #: (tool name, argument, result) for each tool call.
    calls: list[tuple[str, str, str]] = []
    agent: str = ""
    error: str = ""


class Scenario(Struct, forbid_unknown_fields=True):
    """The sequence of turns in one visit."""

    #: The relative frequency normally, and for `BROKEN_TOPIC` on the bad release.
    weights: tuple[float, float]
    turns: list[TurnTemplate]
    #: Whether the request is resolved. This affects the user's rating and follow-up visit.
    resolved: bool = False

    @property
    def phrase_names(self) -> set[str]:
        """The phrases that a topic must define to be used with this scenario."""
        names: set[str] = set()
        for turn in self.turns:
            names.update((turn.user, turn.agent, turn.error), *turn.calls)
        return names - {""}


class ScenarioFile(Struct, forbid_unknown_fields=True):
    """The content of scenarios.yaml."""

    visits: dict[str, Scenario]
    #: Follow-up visits within hours, by the outcome of the first visit.
    returns_after_help: dict[str, Scenario]
    returns_after_failure: dict[str, Scenario]


class GeneratedTurn(Struct, frozen=True):
    """One turn in OpenAI's chat format."""

    request: dict[str, Any]
    replies: list[dict[str, Any]]
    error: str | None


class RepeatedVisitsFile(Struct, forbid_unknown_fields=True):
    """The content of repeated_visits.yaml."""

    #: A weight by department, topic and scenario.
    departments: dict[str, dict[str, dict[str, float]]]
    #: `Scenario.weights` by shared topic and scenario.
    shared: dict[str, dict[str, tuple[float, float]]]


class Visit(Struct, frozen=True):
    """A scenario with the phrases of one topic."""

    scenario: Scenario
    topic: Phrases
    #: As `Scenario.weights`, but among the visits of one department or shared topic.
    weights: tuple[float, float]


class ScriptLibrary:
    """The scenarios, the topics of each department, and the visits that combine them.

    With `is_repetitive`, the only visits are those of repeated_visits.yaml, each in one wording.
    """

    def __init__(self, *, is_repetitive: bool) -> None:
        self.is_repetitive = is_repetitive
        self.scenarios = _load_data_file("scenarios.yaml", ScenarioFile)
        #: By department, then by topic key.
        self.topics: dict[str, dict[str, Phrases]] = {}
        #: By (topic key, department).
        self.shared_topics: dict[tuple[str, str], Phrases] = {}
        shared_topics = _load_data_file("topics/shared.yaml", dict[str, Phrases])
        shared_phrases = _load_data_file("phrases.yaml", Phrases) | {"handoff_tool": HANDOFF_TOOL}
        select_phrases = _select_constant_phrases if is_repetitive else dict
        for department in DEPARTMENT_WEIGHTS:
            topics = _load_data_file(f"topics/{department}.yaml", dict[str, Phrases])
            phrases = shared_phrases | {"department": department}
            self.topics[department] = {
                key: select_phrases(phrases | topic) for key, topic in topics.items()
            }
            for key, topic in shared_topics.items():
                self.shared_topics[key, department] = select_phrases(phrases | topic)
        #: By (shared topic key, department). The key is None for the department's own topics.
        self._visits = self._list_repeated_visits() if is_repetitive else self._list_all_visits()

    def choose_visit(
        self, rng: Random, department: str, shared_topic_key: str | None, *, is_broken: bool = False
    ) -> Visit:
        """Choose a random visit about a shared topic, or if that is None, one of `department`."""
        visits = self._visits[shared_topic_key, department]
        return rng.choices(visits, [visit.weights[is_broken] for visit in visits])[0]

    def choose_follow_up(self, rng: Random, previous: Scenario, is_broken: bool) -> Scenario:
        """Choose a random scenario for a user who returns soon after the visit `previous`."""
        if previous.resolved:
            scenarios = list(self.scenarios.returns_after_help.values())
        else:
            scenarios = list(self.scenarios.returns_after_failure.values())
        return rng.choices(scenarios, [scenario.weights[is_broken] for scenario in scenarios])[0]

    def _list_all_visits(self) -> dict[tuple[str | None, str], list[Visit]]:
        visits: dict[tuple[str | None, str], list[Visit]] = {}
        for department, topics in self.topics.items():
            visits[None, department] = self._combine_scenarios(topics.values())
        for key, topic in self.shared_topics.items():
            visits[key] = self._combine_scenarios([topic])
        return visits

    def _combine_scenarios(self, topics: Collection[Phrases]) -> list[Visit]:
        """Divide each scenario's weights equally among the `topics` that define its phrases."""
        visits = []
        for scenario in self.scenarios.visits.values():
            phrase_names = scenario.phrase_names
            compatible_topics = [topic for topic in topics if phrase_names <= topic.keys()]
            for topic in compatible_topics:
                normal, broken = (weight / len(compatible_topics) for weight in scenario.weights)
                visits.append(Visit(scenario, topic, (normal, broken)))
        return visits

    def _list_repeated_visits(self) -> dict[tuple[str | None, str], list[Visit]]:
        content = _load_data_file("repeated_visits.yaml", RepeatedVisitsFile)
        scenarios = self.scenarios.visits
        visits: dict[tuple[str | None, str], list[Visit]] = {}
        for department, topics in self.topics.items():
            visits[None, department] = [
                Visit(scenarios[name], topics[key], (weight, weight))
                for key, weights_by_scenario in content.departments[department].items()
                for name, weight in weights_by_scenario.items()
            ]
        for (key, department), topic in self.shared_topics.items():
            visits[key, department] = [
                Visit(scenarios[name], topic, weights)
                for name, weights in content.shared[key].items()
            ]
        return visits


@cache
def load_script_library(*, is_repetitive: bool = False) -> ScriptLibrary:
    """Load the packaged scenarios and topics, once per process."""
    return ScriptLibrary(is_repetitive=is_repetitive)


def generate_template_values(rng: Random) -> dict[str, str]:
    """Generate the placeholder values of a thread. Contact details are from reserved ranges."""
    return {
        "ticket": f"HD-{rng.randrange(10_000, 99_999)}",
        "email": f"user{rng.randrange(1000, 9999)}@example.com",
        "phone": f"{rng.choice((202, 312, 415, 617))}-555-01{rng.randrange(100):02}",
        "count": str(rng.randrange(3, 15)),
    }


def generate_turns(
    rng: Random, scenario: Scenario, topic: Phrases, template_values: dict[str, str]
) -> Iterator[GeneratedTurn]:
    """Yield the turns of `scenario`, with a random variant of each phrase of `topic`."""

    def render_phrase(name: str) -> str:
        variants = topic[name]
        template = variants if isinstance(variants, str) else rng.choice(variants)
        return template.format_map(template_values)

    for turn in scenario.turns:
        request = {"role": "user", "content": render_phrase(turn.user)}
        replies: list[dict[str, Any]] = []
        for call in turn.calls:
            call_id = f"call_{rng.getrandbits(48):012x}"
            tool, argument, result = map(render_phrase, call)
            replies += _build_tool_messages(call_id, tool, argument, result)
        if turn.agent:
            replies.append({"role": "assistant", "content": render_phrase(turn.agent)})
        yield GeneratedTurn(request, replies, render_phrase(turn.error) if turn.error else None)


def _build_tool_messages(
    call_id: str, tool: str, argument: str, result: str
) -> list[dict[str, Any]]:
    parameter_name = _PARAMETER_NAMES_BY_TOOL.get(tool, "request")
    function = {"name": tool, "arguments": encode_json({parameter_name: argument})}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "name": tool, "content": result},
    ]


def _select_constant_phrases(topic: Phrases) -> Phrases:
    """Keep one variant of each phrase: the first without a placeholder, if there is one."""
    return {
        name: variants if isinstance(variants, str) else min(variants, key=lambda text: "{" in text)
        for name, variants in topic.items()
    }


def _load_data_file[T](name: str, data_type: type[T]) -> T:
    text = files(__package__).joinpath(name).read_text(encoding="utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), data_type)
