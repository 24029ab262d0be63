import pytest

from lanewise.errors import InputError
from lanewise.importers.labels import fit_labels, read_labels


@pytest.mark.parametrize(
    "data",
    [
        "cat\ndog\némeu".encode(),
        "\ufeffcat\r\ndog\r\némeu\r\n\r\n".encode(),
        "cat\rdog\rémeu\r".encode(),
        "\ufeffBackground\ncat\ndog\némeu\n".encode(),
        "\n\n  cat \n\ndog\t\némeu\n \n".encode(),
    ],
)
def test_lists_as_people_save_them(tmp_path, data):
    (tmp_path / "labels").write_bytes(data)
    assert fit_labels(read_labels(tmp_path / "labels"), 3) == ["cat", "dog", "émeu"]


def test_a_background_that_the_model_has_is_kept():
    assert fit_labels(["background", "cat"], 2) == ["background", "cat"]


def test_a_blank_line_can_stand_for_a_class():
    assert fit_labels(["cat", "", "dog"], 3) == ["cat", "", "dog"]
    assert fit_labels(["background", "cat", "", "dog"], 3) == ["cat", "", "dog"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["cat", "dog"], "2 labels for 3 classes; if the model's first class is the background"),
        (["name", "cat", "dog", "emu"], "4 labels for 3 classes; if 'name' is not a class"),
        ([], "0 labels for 3 classes"),
    ],
)
def test_a_count_that_does_not_fit_is_named(lines, message):
    with pytest.raises(InputError, match=message):
        fit_labels(lines, 3)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_by_name(tmp_path, encoding):
    (tmp_path / "labels").write_text("cat\némeu\n", encoding)
    with pytest.raises(InputError, match="UTF-8"):
        read_labels(tmp_path / "labels")


def test_tabs_and_no_break_spaces_are_spaces(tmp_path):
    (tmp_path / "labels.txt").write_text("0\tEgyptian\xa0cat\n", encoding="utf-8")
    assert read_labels(tmp_path / "labels.txt") == ["0 Egyptian cat"]
