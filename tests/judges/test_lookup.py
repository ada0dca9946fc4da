import pytest

from monitor.config.settings import Settings
from monitor.config.yaml_loader import InvalidFileError
from monitor.judges.catalog import JudgeCatalog
from monitor.judges.loader import list_eval_judge_paths, list_judge_paths
from monitor.judges.lookup import JudgeLookup
from monitor.paths import PROMPTS_DIRECTORY

LOCATION = "suite.yaml:3"


def write_judge_file(path, name, signal_name="custom"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"name: {name}\nsignals:\n  {signal_name}: {{type: yes_no, question: Q}}\n")


def get_signal_names(lookup, name):
    return list(lookup.load_judge_file(name, LOCATION).signals)


@pytest.fixture
def settings(tmp_path):
    return Settings(judges_dir=tmp_path)


def test_name_resolves_to_the_judge_that_the_daemon_runs(tmp_path, settings):
    write_judge_file(tmp_path / "ours.yaml", "support")
    lookup = JudgeLookup(settings)
    judge_file = lookup.load_judge_file("support", LOCATION)
    assert judge_file.signals == JudgeCatalog(settings, None).get_signals("any")
    assert list(judge_file.signals) == ["custom"]
    assert lookup.load_judge_file("Ours", LOCATION) is judge_file


def test_shipped_judge_names_equal_their_file_stems(settings):
    lookup = JudgeLookup(settings)
    paths = list_judge_paths(PROMPTS_DIRECTORY) + list_eval_judge_paths(PROMPTS_DIRECTORY)
    assert {"support", "toxicity"} <= {path.stem for path in paths}
    for path in paths:
        assert lookup.load_judge_file(path.stem, LOCATION).name == path.stem


def test_name_takes_precedence_over_a_stem_in_the_same_directory(tmp_path, settings):
    write_judge_file(tmp_path / "billing.yaml", "other", "by_stem")
    write_judge_file(tmp_path / "new.yaml", "billing", "by_name")
    assert get_signal_names(JudgeLookup(settings), "billing") == ["by_name"]


def test_suite_directory_overrides_judges_directory_and_shipped_judges(tmp_path, settings):
    write_judge_file(tmp_path / "evals/toxicity.yaml", "strict_toxicity", "project_level")
    write_judge_file(tmp_path / "suite/prompts/evals/a.yaml", "toxicity", "suite_level")
    assert get_signal_names(JudgeLookup(settings), "toxicity") == ["project_level"]
    assert get_signal_names(JudgeLookup(settings, tmp_path / "suite"), "toxicity") == [
        "suite_level"
    ]


def test_invalid_file_raises_only_when_it_is_used(tmp_path, settings):
    (tmp_path / "agent.yaml").write_text("system_prompt: [")
    (tmp_path / "ours.yaml").write_text("name: support\nsignals: {}\n")
    lookup = JudgeLookup(settings)
    assert lookup.load_judge_file("toxicity", LOCATION).name == "toxicity"
    with pytest.raises(InvalidFileError, match=r"ours\.yaml:2"):
        lookup.load_judge_file("support", LOCATION)


def test_ambiguous_name_error_includes_both_files(tmp_path, settings):
    write_judge_file(tmp_path / "a.yaml", "billing")
    write_judge_file(tmp_path / "b.yaml", "billing")
    with pytest.raises(InvalidFileError, match=r"b\.yaml:1: .* also at .*a\.yaml:1"):
        JudgeLookup(settings).load_judge_file("billing", LOCATION)


def test_unknown_name_error_suggests_a_similar_name(settings):
    with pytest.raises(InvalidFileError, match=r"suite\.yaml:3: .*did you mean `toxicity`\?"):
        JudgeLookup(settings).load_judge_file("toxcity", LOCATION)
