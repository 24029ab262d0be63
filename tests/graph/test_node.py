import numpy as np
import pytest

from lanewise import ModelError
from lanewise.graph.expression import X, Y
from lanewise.graph.node import Input, constant, made_from
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Reshape, Transpose, broadcast_shapes
from lanewise.shapes.sizes import fixed, unfixed


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((unfixed(5),), (5,), (5,)),
        ((unfixed(1),), (), (None,)),
        ((1,), (unfixed(1),), (None,)),
        ((), (1,), (1,)),
    ],
)
def test_a_broadcast_extent_is_dynamic_unless_a_fixed_one_settles_it(a, b, expected):
    for shapes in ((a, b), (b, a)):
        assert tuple(map(fixed, broadcast_shapes(*shapes))) == expected


def test_keys_tell_derivations_apart():
    weight, twin = (constant(np.ones((100, 100), np.float32)) for _ in range(2))
    turn = Transpose((1, 0))
    assert turn(weight).key() == turn(weight).key()
    assert len({weight.key(), turn(weight).key(), turn(twin).key(), Map(-X)(weight).key()}) == 4


def test_the_key_of_a_long_derivation_can_be_hashed():
    nodes = [constant(np.ones(2, np.float32))]
    for _ in range(2000):
        nodes.append(Map(X + Y)(nodes[-1], nodes[-1]))
    assert len({node.key() for node in reversed(nodes)}) == len(nodes)


def test_nodes_and_errors_carry_the_files_names():
    x = Input("x", (2, 3))()
    with made_from("Reshape 'flat'"):
        assert Reshape((6,))(x).origin == ("Reshape 'flat'",)
    with pytest.raises(ModelError, match=r"^Reshape 'flat': cannot reshape"), made_from("Reshape 'flat'"):
        Reshape((5,))(x)
