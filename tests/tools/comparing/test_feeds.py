import numpy as np
import pytest

from lanewise.errors import InputError
from lanewise.program.interface import TensorInfo
from lanewise.tools.comparing.feeds import sample_feeds


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int8", "int64", "bool"])
@pytest.mark.parametrize(("declared", "shape"), [(("batch", 3, 5), (1, 3, 5)), ((), ())])
def test_feeds_fit_the_input_and_repeat(dtype, declared, shape):
    inputs = [TensorInfo("x", declared, np.dtype(dtype))]
    array = sample_feeds(inputs, {})["x"]
    assert (array.shape, array.dtype) == (shape, dtype)
    assert np.array_equal(array, sample_feeds(inputs, {})["x"])


def test_only_the_batch_is_guessed():
    inputs = [TensorInfo("x", (None, 3, "height"), np.dtype(np.float32))]
    assert sample_feeds(inputs, {"x": (2, 3, 7)})["x"].shape == (2, 3, 7)
    with pytest.raises(InputError, match="--shape"):
        sample_feeds(inputs, {})
