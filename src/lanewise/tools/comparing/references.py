"""The outputs that count as right, for `verify` and `bench --compare`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from lanewise.graph.node import Array
from lanewise.importers import read_model
from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Arrays, Job
from lanewise.tools.comparing.worker import EngineError, EngineProcess
from lanewise.tools.meaning import Evaluation

RunReference = Callable[[Mapping[str, Array]], Arrays]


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
