"""The outputs that count as right, for `verify` and `bench --compare`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from lanewise.graph.limits import MOST_AXES
from lanewise.graph.node import Array
from lanewise.importers import read_model
from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Arrays, Job
from lanewise.tools.comparing.worker import EngineError, EngineProcess
from lanewise.tools.meaning import Evaluation

RunReference = Callable[[Mapping[str, Array]], Arrays]

_HAIR = 1e-5  # relative
_FIRST_IR_WITH_DEFAULTS = 4  # from which a caller may replace an initializer


@contextmanager
def reference(
    job: Job, note: Callable[[str], None], numpy_only: bool = False
) -> Iterator[tuple[str, RunReference]]:
    """The reference's title, and a function that runs it: the format's own engine, or else NumPy."""
    engine = ENGINES[REFERENCES[job.format]]
    if not numpy_only and (version := engine.version()):
        try:
            process = EngineProcess(engine, replace(job, exact=True))
        except EngineError as error:
            note(f"{engine.title} cannot run this model: {error}")
        else:
            with process:
                yield f"{engine.title} {version}", process.run
            return
    source = read_model(job.path, "warn")
    yield "the NumPy meaning", lambda feeds: Evaluation(source, feeds).outputs()


def with_nudged_weights(job: Job, count: int, numpy_only: bool = False) -> list[Arrays]:
    """The reference's outputs when an ONNX model's float vectors, such as its biases, move by a hair.

    That tips its ties, as nudging the inputs does, and so serves a model that takes only tokens.
    """
    model, random = onnx.load(job.path), np.random.default_rng(0)
    graph, listed = model.graph, {value.name for value in model.graph.input}
    # A shorter one may decide a shape, as the scales of a Resize do.
    tensors = [t for t in graph.initializer if t.data_type == t.FLOAT and len(t.dims) == 1]
    vectors = {t.name: onnx.numpy_helper.to_array(t).copy() for t in tensors if t.dims[0] > MOST_AXES}
    for name in sorted(vectors.keys() - listed):
        graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)

    def nudged() -> dict[str, Array]:
        return {name: x * np.float32(random.normal(1, _HAIR, x.shape)) for name, x in vectors.items()}

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(model, path, save_as_external_data=True, location="weights")
        copy = replace(job, path=path, feeds={**job.feeds, **vectors})
        with reference(copy, lambda text: None, numpy_only) as (_, run):
            return [run({**job.feeds, **nudged()}) for _ in range(count)]
