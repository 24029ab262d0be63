"""Time and error of every entrant on one model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

import numpy as np

from benchmarks.entrants import ENTRANTS
from benchmarks.results import Row
from benchmarks.suite import ModelFiles
from lanewise.importers import read_model
from lanewise.tools.comparing.conversion import converted
from lanewise.tools.comparing.engines import ENGINES, REFERENCES, Arrays, EngineAdapter, Job
from lanewise.tools.comparing.feeds import nudged_feeds
from lanewise.tools.comparing.match import NUDGES, TOLERANCE, check_output
from lanewise.tools.comparing.race import Entrant, RaceResult, race, typical
from lanewise.tools.comparing.worker import EngineError, EngineProcess
from lanewise.tools.outline import outline

_WORST_ERROR = 99.0  # stands for anything larger, NaN included, which JSON cannot hold


def jobs_for(
    files: ModelFiles, model: str, job: Job, engines: Mapping[str, EngineAdapter]
) -> dict[str, Job | EngineError]:
    """`job` in the form that each engine takes. One that cannot read the model's format is left out."""
    jobs: dict[str, Job | EngineError] = {}
    for name, engine in engines.items():
        if job.format in engine.formats:
            try:
                jobs[name] = converted(name, job, files.folder)
            except EngineError as error:
                jobs[name] = error
        elif name == "litert" and (twin := files.twin(model)):
            feeds = {key: array.transpose(0, 2, 3, 1).copy() for key, array in job.feeds.items()}
            jobs[name] = replace(job, path=twin, feeds=feeds)
    return jobs


def measure(
    files: ModelFiles,
    model: str,
    engines: Mapping[str, EngineAdapter],
    threads: int,
    rounds: int,
    run_race: Callable[[Mapping[str, Entrant], int], dict[str, RaceResult]] = race,
) -> Row:
    job = files.job(model, threads)
    nudged = nudged_feeds(job.feeds, NUDGES if outline(job.path.read_bytes()).quantised else 0)
    entrants, results = {}, {}
    for name, own in jobs_for(files, model, job, engines).items():
        if isinstance(own, EngineError):
            results[name] = RaceResult(failure=str(own))
        else:
            entrants[name] = Entrant(engines[name], own, nudged)
    expected = dict.fromkeys(entrants, reference_answers(job, nudged))
    if "litert" in entrants and job.format == "onnx":
        expected["litert"] = reference_answers(replace(job, path=files.padded_like_twin(model)), nudged)
    zero_points = [output.zero_point or 0 for output in read_model(job.path, "warn").interface.outputs]
    results |= run_race(entrants, rounds)
    row = timings(results)
    for name, result in results.items():
        if not result.failure:
            row[name] |= judge(result.answers, expected[name], zero_points)
    return row


def by_threads(files: ModelFiles, model: str, rounds: int, counts: tuple[int, int] = (1, 2)) -> Row:
    """lanewise at one count of threads against itself at another, in one race."""
    job = files.job(model, 1)
    entrants = {str(count): Entrant(ENTRANTS["lanewise"], replace(job, threads=count)) for count in counts}
    return timings(race(entrants, rounds))


def judge(found: Sequence[Arrays], expected: Sequence[Arrays], zero_points: Sequence[int]) -> dict:
    """Whether the answers pass the test of `lanewise verify`, and the worst output's relative RMS error."""
    if [array.size for array in found[0]] != [array.size for array in expected[0]]:
        return {"right": False, "error": _WORST_ERROR}
    right, errors = True, []
    for index, zero_point in enumerate(zero_points):
        theirs = [outputs[index] for outputs in expected]
        ours = [outputs[index].reshape(theirs[0].shape) for outputs in found]  # ncnn drops the batch axis
        right &= bool(check_output(ours, theirs, TOLERANCE, zero_point)["match"])
        exact = np.array(theirs, np.float64)
        size = max(np.linalg.norm(exact - zero_point), 1e-30)
        error = float(np.linalg.norm(np.array(ours, np.float64) - exact) / size)
        errors.append(_WORST_ERROR if math.isnan(error) else min(error, _WORST_ERROR))
    return {"right": right, "error": max(errors)}


def reference_answers(job: Job, more_feeds: Sequence[Mapping[str, np.ndarray]]) -> list[Arrays]:
    with EngineProcess(ENGINES[REFERENCES[job.format]], replace(job, exact=True)) as reference:
        return [reference.outputs, *map(reference.run, more_feeds)]


def timings(results: Mapping[str, RaceResult], mean: bool = False) -> Row:
    when = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-5]
    row: Row = {}
    for name, result in results.items():
        if result.failure:
            row[name] = {"race": when, "failure": result.failure[:80]}
        elif mean:
            rounds = [fmean(burst) * 1e3 for burst in result.bursts]
            row[name] = {"race": when, "ms": fmean(rounds), "rounds": rounds, "mean": True}
        else:
            rounds = [typical(burst) * 1e3 for burst in result.bursts]
            row[name] = {"race": when, "ms": result.seconds * 1e3, "rounds": rounds}
    return row
