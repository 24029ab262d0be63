import csv
from io import StringIO

import pytest

from lanewise.errors import InputError
from lanewise.tools.files.samples import SampleFiles
from lanewise.tools.tables.csv_rows import CLASS_COLUMNS, CsvRows
from lanewise.tools.tables.json_lines import JsonLines
from lanewise.tools.tables.keys import Key, Stamp, identity
from lanewise.tools.tables.table import open_table

STAMP, CSV = Stamp.of(1, 2, 3), CsvRows(CLASS_COLUMNS)
NAMES = ['a,"b"\r\n.jpg', "\udce9猫.jpg", "twice", "twice"]  # the second is not UTF-8


def answer(name, label="cat"):
    top = [{"index": index, "label": label, "score": 0.5} for index in range(2)]
    return {"input": name} | ({"error": "torn\nfile"} if name == "twice" else {"top": top})


def resumed(path, form):
    with open_table(path, form, STAMP, [], may_exist=True) as table:
        for sample in table.resume([SampleFiles((name,)) for name in NAMES]):
            table.add(sample, answer(sample.name))
        table.finish()
        assert (table.samples, table.failures) == (4, 2)
    return path.read_bytes()


@pytest.mark.parametrize("form", [CSV, JsonLines()])
def test_a_table_that_is_cut_at_any_byte_is_resumed_to_the_same_bytes(tmp_path, form):
    whole = resumed(path := tmp_path / "table", form)
    for end in range(len(whole) + 1):
        path.write_bytes(whole[:end])
        assert resumed(path, form) == whole, end


@pytest.mark.parametrize("form", [CSV, JsonLines()])
def test_a_row_that_was_deleted_is_made_again(tmp_path, form):
    whole = resumed(path := tmp_path / "table", form)
    first = form.rows(answer(NAMES[0]), Key(STAMP, identity(SampleFiles((NAMES[0],)))))
    path.write_bytes(edited := whole.replace(first, b"\r\n"))
    assert resumed(path, form) == edited + first


def saved_again(text):
    csv.writer(file := StringIO()).writerows(csv.reader(StringIO(text[1:], newline="")))
    return text[0] + file.getvalue()


@pytest.mark.parametrize(
    ("form", "edit"),
    [
        (CSV, saved_again),
        (CSV, lambda text: text.replace(",", ";")),
        (CSV, lambda text: text.replace("\r\n", "\n")),
        (CSV, lambda text: text.replace('"score"', '"chance"')),
        (CSV, lambda text: text.replace('"cat"', '"cat', 1)),
        (CSV, lambda text: text.replace(",1,2,", ",2,2,", 1)),
        (CSV, lambda text: text + "my note"),
        (JsonLines(), lambda text: text + "my note"),
        (JsonLines(), lambda text: text.replace("\n", "\r")),
        (JsonLines(), lambda text: '{"key": "mine", "input": "a"}'),
        (JsonLines(), lambda text: text.replace("}\n", "\n", 1)),
    ],
)
def test_a_table_that_was_edited_is_refused_and_kept(tmp_path, form, edit):
    edited = edit(resumed(path := tmp_path / "table", form).decode()).encode()
    path.write_bytes(edited)
    with pytest.raises(InputError, match=r"line \d+ is not as"):
        resumed(path, form)
    assert path.read_bytes() == edited


def first_row(name, label):
    text = (CSV.header + CSV.rows(answer(name, label), Key(STAMP, "0" * 16))).decode("utf-8-sig")
    row = next(csv.DictReader(StringIO(text, newline="")))
    return row["input"], row["label"]


@pytest.mark.parametrize(
    "text",
    [
        "=1+1.jpg",
        "+a",
        "-a",
        "@a",
        "\t=a",
        " =a",
        "'a",
        "0001",
        "1e5",
        "3-4",
        "12:30 pm",
        "MARCH1",
        "True",
        "5%",
    ],
)
def test_what_a_spreadsheet_would_convert_stays_text(text):
    assert first_row(text, text) == (f"./{text}", f"'{text}")


@pytest.mark.parametrize("text", ["0001.jpg", "2024/1.png", "may", "3d printer", NAMES[0], "猫", "e"])
def test_other_text_stays_as_it_is(text):
    assert first_row(text, text) == (text, text)
