import numpy as np
import pytest

from lanewise import ModelError
from lanewise.graph.expression import X, Y
from lanewise.graph.node import Input, constant, made_from, size_constant
from lanewise.graph.operators.arithmetic import Map, Reduce
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose, broadcast_shapes
from lanewise.graph.sizes import Varying, fixed


def test_marks_follow_elements_through_shape_arithmetic():
    shape = size_constant([Varying(2), 3, Varying(4)])
    doubled = Map(X * Y, shape.dtype)(shape, constant(2))
    joined = Concat(0)(Slice(0, 1, 2)(doubled), constant([5]), Reduce("prod", (0,))(shape))
    assert joined.sizes() == (6, 8, 5, 24)
    assert [fixed(size) for size in joined.sizes()] == [6, None, 5, None]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((Varying(5),), (5,), (5,)),
        ((Varying(1),), (), (None,)),
        ((1,), (Varying(1),), (None,)),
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
