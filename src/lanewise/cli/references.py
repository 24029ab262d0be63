"""The outputs that count as right, for `verify` and `bench --compare`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from lanewise.cli.meaning import Evaluation
from lanewise.cli.terminal import note
from lanewise.graph.node import Array
from lanewise.racing.engines import ENGINES, REFERENCES, Arrays, Job
from lanewise.racing.runner import EngineError, Runner

Run = Callable[[Mapping[str, Array]], Arrays]


@contextmanager
def reference(job: Job, numpy_only: bool = False) -> Iterator[tuple[str, Run]]:
    """Its title, and how to run it on feeds like the job's: the format's own engine if it can, else NumPy."""
    from lanewise.importers import read_model

    name = REFERENCES[job.format]
    if not numpy_only and (version := ENGINES[name].version()):
        try:
            runner = Runner(name, replace(job, exact=True))
        except EngineError as error:
            note(f"{ENGINES[name].title} cannot run this model: {error}")
        else:
            with runner:
                yield f"{ENGINES[name].title} {version}", runner.run
            return
    source = read_model(job.path, "warn")
    yield "the NumPy meaning", lambda feeds: Evaluation(source, feeds).outputs()
