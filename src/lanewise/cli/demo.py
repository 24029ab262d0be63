"""`lanewise demo`."""

from time import perf_counter

from lanewise.cli.loading import first_run, load
from lanewise.cli.options import PrecisionOption, Threads
from lanewise.cli.terminal import show, show_table
from lanewise.cli.timing import measure, speed_rows
from lanewise.errors import LanewiseError
from lanewise.importers import read_model
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.comparing.match import FAST_TOLERANCE, TOLERANCE, worst_difference
from lanewise.tools.demo_network import mobilenet_v2
from lanewise.tools.meaning import Evaluation


def demo(threads: Threads = None, precision: PrecisionOption = None) -> None:
    """Its weights are seeded, and its outputs are checked against NumPy.

    \b
      lanewise demo --threads 1
    """
    show("MobileNetV2 at 224x224, with seeded random weights: the speed is real, the classes are not.")
    network = mobilenet_v2()
    start = perf_counter()
    with load(network, threads, precision) as model:
        feeds = sample_feeds(model.inputs, {})
        outputs, plans = first_run(model, feeds)
        loading = perf_counter() - start
        # Timed before NumPy multiplies, because its own threads go on spinning for a while.
        speed = measure(model, feeds, plans, rounds=15)
    error = worst_difference([*outputs.values()], Evaluation(read_model(network, "error"), feeds).outputs())
    if error > (FAST_TOLERANCE if speed["precision"] == "fast" else TOLERANCE):
        raise LanewiseError(f"the generated code differs from NumPy by {error:.1e} of the largest output")
    kernels = {kernel for step in plans[0].steps for kernel in step.kernels}
    rows = [
        ("loaded", f"{len(plans[0].steps)} steps on {len(kernels)} kernels, in {loading:.2f} s"),
        ("checked", f"matches NumPy within {error:.1e} of the largest output"),
    ]
    show_table(["", ""], rows + speed_rows(speed))
