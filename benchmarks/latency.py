"""Time per inference of every engine on one model."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.suite import Case, Suite
from lanewise.tools.comparing.engines import REFERENCES
from lanewise.tools.comparing.race import RaceResult, race
from lanewise.tools.comparing.worker import EngineError, EngineProcess


def measure(
    suite: Suite, case: Case, engines: Sequence[str], threads: int, rounds: int
) -> dict[str, RaceResult]:
    """An engine that cannot read the model's format has no result; a timing twin has no difference."""
    job = suite.job(case, threads)
    with EngineProcess(REFERENCES[job.format], replace(job, exact=True)) as reference:
        expected = reference.outputs
    entrants, results = {}, {}
    for engine in engines:
        try:
            if own := suite.job_for(engine, case, job):
                entrants[engine] = engine, own
        except EngineError as error:
            results[engine] = RaceResult(failure=str(error))
    results |= race(entrants, expected, rounds)
    if "litert" in entrants and job.format == "onnx":
        results["litert"] = replace(results["litert"], difference=None)
    return results


def by_threads(suite: Suite, case: Case, rounds: int) -> dict[str, float | None]:
    """lanewise at one thread against itself at two, in one race."""
    job = suite.job(case, 1)
    entrants = {str(threads): ("lanewise", replace(job, threads=threads)) for threads in (1, 2)}
    return {threads: result.seconds for threads, result in race(entrants, [], rounds).items()}
