"""The outputs that count as right, for `verify` and `bench --compare`."""

from dataclasses import replace

from lanewise.cli.meaning import Evaluation
from lanewise.cli.terminal import note
from lanewise.racing.engines import ENGINES, REFERENCES, Arrays, Job
from lanewise.racing.runner import EngineError, Runner


def reference_outputs(job: Job, numpy_only: bool = False) -> tuple[str, Arrays]:
    """Whose they are, and the outputs: from the format's own engine if it can, else from NumPy."""
    from lanewise.importers import read_model

    name = REFERENCES[job.format]
    if not numpy_only and (version := ENGINES[name].version()):
        try:
            with Runner(name, replace(job, exact=True)) as runner:
                return f"{ENGINES[name].title} {version}", runner.outputs
        except EngineError as error:
            note(f"{ENGINES[name].title} cannot run this model: {error}")
    return "the NumPy meaning", Evaluation(read_model(job.path, "warn"), job.feeds).outputs()
