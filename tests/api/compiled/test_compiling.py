"""What `compile` refuses, and what it does to the files around it."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import lanewise
from lanewise import InputError, ModelError, UnsupportedError
from lanewise.covering import program
from tests.api.compiled.models import compiled, shifting, with_weights
from tests.support.onnx_models import floats, ints, noise, parsed

OPEN = parsed("(float[n,2] x) => (float[n,2] y) { y = Relu (x) }")
SHAPES = {"x": (range(1, 5), 2)}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"'x' has the unfixed shape \('n', 2\); choose one, or a range"),
        ([(3, 2)], "shapes must be a dict"),
        ({"z": (3, 2)}, "no input 'z'; it takes 'x'"),
        ({"x": (3,)}, r"must have shape \('n', 2\), not \(3,\)"),
        ({"x": (3, range(1, 4))}, r"must have shape \('n', 2\), not 3,1:3"),
        *[({"x": shape}, "positive whole numbers, or rising") for shape in (3, "32", range(1, 3))],
        *[
            ({"x": (extent, 2)}, "positive whole numbers, or rising")
            for extent in (
                0,
                2.0,
                True,
                None,
                1 << 31,
                range(3, 3),
                range(4, 0, -1),
                range(-1, 3),
                range(1 << 70),
            )
        ],
    ],
)
def test_bad_shapes(tmp_path, shapes, message):
    with pytest.raises(InputError, match=message):
        compiled(OPEN, tmp_path, shapes=shapes)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "pentium"}, "unknown target 'pentium'; a compiled file can be for .*avx2.*aarch64$"),
        ({"target": ["sse2", 3]}, "unknown target 3"),
        ({"target": b"sse2"}, "unknown target b'sse2'"),
        ({"target": "armv7"}, "armv7 has only `export`"),
        ({"target": []}, "target must not be empty"),
        ({"threads": ()}, "threads must not be empty"),
        *[({"threads": n}, "threads must be a whole number") for n in (0, 257, 1.0, True, "2", [1, -1])],
        ({"precision": "half"}, "precision must be 'float32' or 'fast'"),
        ({"signature": "main"}, "only TFLite files have them"),
        ({"limits": {"nodes": 1}}, "limits must be a lanewise.Limits"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compiled(OPEN, tmp_path, shapes=SHAPES, **options)
    assert not os.listdir(tmp_path)


def test_arrays_and_repeats_give_the_file_that_lists_do(tmp_path):
    plain = compiled(
        OPEN, tmp_path, "plain", shapes={"x": [3, 2]}, target=["sse2", "aarch64"], threads=[1, 2]
    )
    arrays = {"target": np.array(["sse2", "aarch64", "sse2"]), "threads": np.array([2, 1, 2])}
    assert compiled(OPEN, tmp_path, shapes={"x": ints(3, 2)}, **arrays).read_bytes() == plain.read_bytes()


def test_the_path_must_be_one_for_a_file(tmp_path):
    for path, message in ((None, "needs a path, not NoneType"), (tmp_path, "it is a folder")):
        with pytest.raises(InputError, match=message):
            lanewise.compile(shifting(), path)


def test_every_fallback_is_named_even_on_one_side_of_a_branch(tmp_path):
    model = parsed("""(float[2,2] x, bool which) => (float y, float z) {
        [volume] y = Det (x)
        z = If (which) <
            then_branch = yes () => (float a) { a = ReduceSum <keepdims = 0> (x) },
            else_branch = no () => (float b) { [rare] set = Unique (x) b = ReduceSum <keepdims = 0> (set) }>
    }""")
    with pytest.raises(UnsupportedError, match=r"only in Python: Det \(.*volume.*Unique \(.*rare"):
        compiled(model, tmp_path)


def test_a_type_that_numpy_lacks_is_refused(tmp_path):
    model = parsed("(bfloat16[2] x) => (float[2] y) { y = Cast <to = 1> (x) }")
    with pytest.raises(UnsupportedError, match="'x' is bfloat16, a type that NumPy alone does not have"):
        compiled(model, tmp_path)


def test_a_range_of_which_the_model_takes_nothing(tmp_path):
    model = with_weights("(float[n] x) => (float[m,3] y) { [fold] y = Reshape (x, to) }", to=ints(-1, 3))
    with pytest.raises(ModelError, match="Reshape 'fold': cannot reshape"):
        compiled(model, tmp_path, shapes={"x": [range(1, 20, 3)]})


def test_nested_loops_are_not_followed_again_for_the_same_shapes(tmp_path, monkeypatch):
    depth, body = 4, "out0 = Concat <axis = 0> (in0, x)"
    for level in range(1, depth + 1):
        i = level - 1
        body = f"""
            got{level} = Loop (trips, "", x) <
                body = trip{i} (int64 n{i}, bool on{i}, float[?] in{i}) => (bool on{i}, out{i}) {{ {body} }}>
            out{level} = Concat <axis = 0> (in{level}, got{level})"""
    model = parsed(f"(float[2] x, float[1] in{depth}) => (out{depth}) <int64 trips = {{2}}> {{ {body} }}")
    monkeypatch.setattr(program, "_MOST_VISITS", 400)
    with lanewise.load_compiled(compiled(model, tmp_path)) as ours:
        assert ours(floats(2, 3), floats(1)).tolist() == [1, *[2, 3] * 31]


def test_a_refusal_names_a_tensor_that_the_importer_added_in_words(tmp_path):
    model = parsed("""(float[n] x, int64 trips, int64 i) => (float[k] y) {
        none = SequenceEmpty <dtype = 1> ()
        all = Loop (trips, "", none) <
            body = trip (int64 count, bool on, seq(float[?]) old) => (bool on, seq(float[?]) new) {
                new = SequenceInsert (old, x)
            }>
        y = SequenceAt (all, i)
    }""")
    with pytest.raises(UnsupportedError, match="the values of the sequence decide shapes"):
        compiled(model, tmp_path, shapes={"x": [range(1, 9)]})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["net.onnx", "net.data", "soft", "hard", "new/../net.onnx"])
def test_it_never_replaces_the_model(tmp_path, name):
    model = tmp_path / "net.onnx"
    onnx.save(shifting(), model, save_as_external_data=True, location="net.data", size_threshold=0)
    (tmp_path / "soft").symlink_to(model)
    (tmp_path / "hard").hardlink_to(model)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="would overwrite the input"):
        compiled(model, tmp_path, name)
    assert contents(tmp_path) == before


def test_the_file_needs_neither_the_model_nor_its_external_data(tmp_path):
    model = tmp_path / "net.onnx"
    onnx.save(shifting(), model, save_as_external_data=True, location="net.data", size_threshold=0)
    path = lanewise.compile(model, str(tmp_path / "new/folder/net.lanewise"))
    model.unlink(), model.with_name("net.data").unlink()
    assert path == tmp_path / "new/folder/net.lanewise" and os.listdir(path.parent) == [path.name]
    np.testing.assert_array_equal(lanewise.load_compiled(path)(noise(4, seed=1)), noise(4, seed=1) + noise(4))


@pytest.mark.parametrize("name", ["old.lanewise", "new/net.lanewise"])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "full"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_write_that_fails_leaves_all_as_it_was(tmp_path, monkeypatch, small_file, name, fault, raised):
    (tmp_path / "old.lanewise").write_bytes(small_file)
    write_bytes = Path.write_bytes

    def write_half(path, data):
        if not path.is_relative_to(tmp_path):  # the cache
            return write_bytes(path, data)
        write_bytes(path, data[: len(data) // 2])
        raise fault

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(raised):
        compiled(shifting(seed=1), tmp_path, name)
    assert contents(tmp_path) == {"old.lanewise": small_file}
