from rich.console import Console

from monitor.cli.render.tables import render_confusion_matrix


def render_matrix_lines(values, matrix):
    """Return the words of each line of the rendered matrix."""
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(render_confusion_matrix("signal", values, matrix))
    return [line.split() for line in capture.get().splitlines()]


def test_confusion_matrix_omits_unused_values():
    lines = render_matrix_lines(["a", "b", "c"], [[1200, 0, 3], [0, 0, 0], [0, 0, 0]])
    assert lines[1] == ["label", "\\", "judge", "a", "c"]
    assert lines[-2:] == [["a", "1,200", "3"], ["c", ".", "."]]


def test_confusion_matrix_numbers_its_columns_if_headings_are_long():
    lines = render_matrix_lines(["a" * 30, "b" * 30], [[1, 0], [0, 2]])
    assert lines[1][-2:] == ["(1)", "(2)"]
    assert lines[-1] == ["(2)", "b" * 30, ".", "2"]


def test_confusion_matrix_with_too_many_values_is_replaced_by_a_message():
    [words] = render_matrix_lines(range(11), [[1] * 11] * 11)
    assert "too wide to show" in " ".join(words)


def test_empty_confusion_matrix_is_not_rendered():
    assert render_confusion_matrix("signal", [True, False], [[0, 0], [0, 0]]) is None
