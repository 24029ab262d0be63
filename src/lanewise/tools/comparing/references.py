"""The outputs that count as right, for `verify` and `bench --compare`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from lanewise.graph.node import Array
from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Arrays, Job
from lanewise.tools.comparing.worker import EngineError, EngineProcess
from lanewise.tools.meaning import Evaluation

RunReference = Callable[[Mapping[str, Array]], Arrays]


@contextmanager
def reference(
    job: Job, note: Callable[[str], None], numpy_only: bool = False
) -> Iterator[tuple[str, RunReference]]:
    """Its title, and how to run it on feeds like the job's: the format's own engine if it can, else NumPy."""
    from lanewise.importers import read_model

    name = REFERENCES[job.format]
    if not numpy_only and (version := ENGINES[name].version()):
        try:
            runner = EngineProcess(name, replace(job, exact=True))
        except EngineError as error:
            note(f"{ENGINES[name].title} cannot run this model: {error}")
        else:
            with runner:
                yield f"{ENGINES[name].title} {version}", runner.run
            return
    source = read_model(job.path, "warn")
    yield "the NumPy meaning", lambda feeds: Evaluation(source, feeds).outputs()
