"""The resources in a LangSmith workspace, with the fields that a deploy uses."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from monitor.judge_deploy.core.manifest import Manifest

#: Sample rates are rounded to this many decimals before they are compared.
SAMPLE_RATE_DIGITS = 6


class RemotePrompt(Struct, frozen=True):
    handle: str
    tags: Sequence[str] = ()
    description: str = ""
    is_public: bool = False
    is_archived: bool = False
    is_fork: bool = False
    #: The latest commit, or None if the prompt has no commits.
    commit_hash: str | None = None
    manifest: Manifest | None = None


class RemoteEvaluator(Struct, frozen=True):
    id: str
    name: str
    metadata: Mapping[str, object] = field(default_factory=dict)
    prompt_handle: str | None = None
    commit_hash: str | None = None
    variable_mapping: object = None


class RuleSettings(Struct, frozen=True):
    """The settings of a rule. The defaults are the values that a managed rule must have.

    A printed plan shows the names of the fields that differ.
    """

    name: str
    sample_rate: float
    filter: str
    enabled: bool = True
    by_thread: bool = True
    extends_retention: bool = False
    #: Whether the rule has other filters or actions, which a judge file cannot configure.
    extras: bool = False


class RemoteRule(Struct, frozen=True):
    id: str
    #: None for a rule on a dataset.
    project_id: str | None
    evaluator_id: str | None
    settings: RuleSettings
    project_name: str | None = None
    #: In US dollars per week. It is set manually, and a deploy must preserve it.
    spend_limit: str | float | None = None


class RemoteState(Struct, frozen=True):
    """Both the managed and the unmanaged resources of a workspace."""

    prompts: Sequence[RemotePrompt] = ()
    evaluators: Sequence[RemoteEvaluator] = ()
    rules: Sequence[RemoteRule] = ()
