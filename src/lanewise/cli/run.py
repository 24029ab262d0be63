"""`lanewise run`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from enum import StrEnum
from functools import cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from lanewise import Model, settings
from lanewise.cli.answers import json_document, show_answer
from lanewise.cli.ends import EndOptions, with_end_options
from lanewise.cli.jobs import make_job, stamp_of
from lanewise.cli.loading import compile_progress, has_state, open_variants
from lanewise.cli.options import Json, PrecisionOption, RunnablePath, Threads
from lanewise.cli.terminal import note, progress, show, show_error
from lanewise.errors import InputError, LanewiseError
from lanewise.exporting.destinations import Destinations
from lanewise.exporting.model_files import model_files
from lanewise.importers.labels import read_labels
from lanewise.tools.files.samples import SampleFiles, destinations, find_samples, input_files, saved_suffix
from lanewise.tools.running.answers import Answer, SampleResult
from lanewise.tools.running.job import RunJob, failure
from lanewise.tools.running.threads import results_here, streamed_results
from lanewise.tools.tables.csv_rows import BOX_COLUMNS, CLASS_COLUMNS, OUTPUT_COLUMNS, CsvRows
from lanewise.tools.tables.formats import TableFormat
from lanewise.tools.tables.json_lines import JsonLines
from lanewise.tools.tables.table import TABLE_SUFFIXES, open_table
from lanewise.tools.text import counted

_OUTPUT = "A table, as .csv or .jsonl. Or .npz, .npy or .png: several inputs make a folder of that name."
_TOP = "Classes to print (5 by default), or boxes (by default all that score well)."
_REDUCE = "Decode a large JPEG at a half, a quarter or an eighth, or decode it whole."
_STATES = "For a model with state: run the inputs as one stream, in order, or reset it for each."
_FORCE = "Replace a table, or files that lanewise did not write, but never an input."


class RunState(StrEnum):
    STREAM = "stream"
    RESET = "reset"


@with_end_options
def run(
    path: RunnablePath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT", help="Pictures, folders, .npy or .npz.")],
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_OUTPUT)] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Take subfolders too.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add only the files that the table lacks.")
    ] = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Class names, one to a line, for the top classes or the boxes.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help=_TOP)] = None,
    select: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output for labels, .npy and .png.")
    ] = None,
    ends: EndOptions,
    reduce: Annotated[bool, typer.Option("--reduce/--no-reduce", help=_REDUCE)] = True,
    state: Annotated[RunState | None, typer.Option("--state", help=_STATES)] = None,
    force: Annotated[bool, typer.Option("--force", help=_FORCE)] = False,
    threads: Threads = None,
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """Pictures are fitted to the model's size, layout and type.

    \b
      lanewise run mobilenet.tflite cat.jpg --preset signed --labels labels.txt
      lanewise run detector.tflite street.jpg -o boxes.png
      lanewise run detector.tflite photos/ --recursive -o results.csv
      lanewise run segmenter.onnx photos/ --preset unit -o masks.png
      lanewise run model.onnx input.npy -o out.npz
    """
    is_table = bool(output and output.suffix.lower() in TABLE_SUFFIXES and not output.is_dir())
    is_stream = state is RunState.STREAM
    _check_usage(is_table, is_stream, resume, force, scheduler)
    if is_table and not any(x.exists() for x in inputs):  # a slip must not start a table, or replace one
        raise InputError(f"{inputs[0]}: No such file or directory")
    names = read_labels(labels) if labels else None
    samples = find_samples(inputs, recursive, needs_clear_order=is_stream)
    may_be_one_call = all(x.suffix.lower() == ".npy" and not x.is_dir() for x in inputs)

    # Threads gain more from a file each than from sharing one. Dask runs a task on each core already.
    cores = settings.thread_count(threads)
    at_once = 1 if may_be_one_call else min(cores, len(samples))
    each = threads or 1 if scheduler else cores if is_stream else cores // at_once
    with progress() as bars, compile_progress(bars):
        job, model = make_job(
            path,
            open_variants(path, each, precision),
            ends,
            has_pictures=any(sample.is_picture for sample in samples),
            labels=names,
            top=top,
            select=select,
            reduces=reduce,
            suffix=saved_suffix(output) if output and not is_table else None,
        )
    if may_be_one_call and len(model.inputs) > 1:
        samples = [SampleFiles(tuple(map(str, inputs)))]
    if (len(samples) > 1 or resume) and has_state(model) and state is None:
        raise InputError(
            "the model has state. To carry that from each input to the next, give --state stream. "
            "If every input should start afresh, give --state reset"
        )

    several = len(samples) > 1 or inputs[0].is_dir()
    protected = input_files(samples, chain([labels] if labels else [], model_files(path)))
    files = destinations(output, samples, several, protected, force) if output and not is_table else None
    with ExitStack() as stack:
        add_to_json = stack.enter_context(json_document(path)) if as_json else None
        table = None
        if output and is_table:
            form, stamp = _table_format(output, job, model), stamp_of(job, is_stream)
            table = stack.enter_context(open_table(output, form, stamp, protected, resume or force))
            samples = table.resume(samples) if resume else samples
        results = stack.enter_context(_results(job, samples, scheduler, is_stream, at_once))
        done = table.samples if table else 0
        has_failed, note_once = False, cache(note)
        with progress() as bars, compile_progress(bars):
            bar = bars.add_task("running", completed=done, total=done + len(samples), visible=several)
            for index, (sample, result) in enumerate(zip(samples, results, strict=False)):
                answer = _saved(sample, result, files, index)
                if table:
                    table.add(sample, answer)
                if add_to_json:
                    add_to_json(answer)
                else:
                    _show(answer, note_once, is_wanted=not table, is_named=several)
                if "error" in answer:
                    has_failed = True
                    show_error(f"{answer['input']}: {answer['error']}")
                    if is_stream:
                        break
                bars.advance(bar)
        if table:
            table.finish()
            has_failed = bool(table.failures)
            summary = f"saved {output}: {counted(table.samples, 'input')}, {counted(table.failures, 'error')}"
            (note if as_json else show)(summary + (f" ({done} done before)" if done else ""))
    if has_failed:
        raise typer.Exit(1)


def _check_usage(is_table: bool, is_stream: bool, resume: bool, force: bool, scheduler: str | None) -> None:
    if resume and not is_table:
        raise typer.BadParameter("it needs a table, such as -o results.csv", param_hint="--resume")
    if resume and force:
        raise typer.BadParameter("it keeps the table, which --force would replace", param_hint="--resume")
    if is_stream and resume:
        raise typer.BadParameter("a table does not hold a stream's state", param_hint="--resume")
    if is_stream and scheduler is not None:
        raise typer.BadParameter("a stream runs in order, on one machine", param_hint="--scheduler")
    if scheduler == "":
        raise typer.BadParameter("expected an address, such as tcp://host:8786", param_hint="--scheduler")
    if scheduler and not find_spec("distributed"):
        raise LanewiseError('--scheduler needs Dask: pip install "lanewise[dask]"')


def _table_format(path: Path, job: RunJob, model: Model) -> TableFormat:
    if path.suffix.lower() == ".jsonl":
        return JsonLines()
    plain = CLASS_COLUMNS if job.reporter.ranks_classes else OUTPUT_COLUMNS
    if not (job.reports_boxes and model.postprocess):
        return CsvRows(plain)
    may_lack_boxes = model.interface.ends.checks_values
    return CsvRows(list(dict.fromkeys(BOX_COLUMNS + plain)) if may_lack_boxes else BOX_COLUMNS)


@contextmanager
def _results(
    job: RunJob, samples: Sequence[SampleFiles], scheduler: str | None, is_stream: bool, threads: int
) -> Iterator[Generator[SampleResult]]:
    if scheduler:
        from lanewise.tools.running.cluster import connected

        with connected(scheduler, job, note) as cluster, closing(cluster.results(samples)) as results:
            yield results
    else:
        with closing((streamed_results if is_stream else results_here)(job, samples, threads)) as results:
            yield results


def _saved(sample: SampleFiles, result: SampleResult, files: Destinations | None, index: int) -> Answer:
    """The answer, once its file is written."""
    answer = result.answer
    if files and result.file is not None:
        try:
            files.write({files.paths[index]: result.file})
            answer = answer | {"saved": str(files.paths[index])}
        except InputError as error:
            answer = failure(error).answer
    if "error" in answer:
        answer = {"error": answer["error"].removeprefix(f"{sample.name}: ")}
    return {"input": sample.name} | answer


def _show(answer: Answer, note_once: Callable[[str], None], is_wanted: bool, is_named: bool) -> None:
    if "preprocessing" in answer:
        note_once(f"preprocessing: {answer['preprocessing']}")
    if is_wanted and "error" not in answer:
        if is_named:
            show(answer["input"], "bold")
        show_answer(answer)
