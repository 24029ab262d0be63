import numpy as np
import pytest

from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import dimension, specialise, specialised_by, tape_of

CARELESS = [
    int,
    float,
    hash,
    range,
    np.zeros,
    lambda size: np.array(size, np.int64),
    lambda size: np.ones(2) * size,
]


def operations(recorder):
    return len(tape_of(recorder, [])[0].entries)


@pytest.mark.parametrize("convert", CARELESS)
@pytest.mark.filterwarnings("ignore:The delegation of int")
def test_a_size_never_turns_into_a_number_by_itself(convert):
    with pytest.raises(TypeError):
        convert(dimension(Recorder(), 7))


def test_a_message_shows_the_number_without_a_guard():
    size = dimension(recorder := Recorder(), 1234)
    assert f"{size} {size:,} {(size + 1, 2)}" == "1234 1,234 (1235, 2)"
    assert operations(recorder) == 0
    assert specialise((size, 2)) == (1234, 2) and operations(recorder) > 0


def test_a_dimension_knows_who_specialised_what_follows_from_it():
    recorder = Recorder(lambda: (node,))
    height, width = dimension(recorder, 5), dimension(recorder, 6)
    for node, size in (("a", height % 2), ("b", height * width), ("c", height - height)):  # noqa: B007
        specialise(size)
    assert (specialised_by(height), specialised_by(width)) == (["a", "b"], ["b"])
