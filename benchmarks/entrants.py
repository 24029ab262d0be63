"""Who can race: the engines of `lanewise bench`, and variants of two of them."""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from lanewise.tools.comparing.engines import ENGINES, Arrays, EngineAdapter, Inference, Job


@dataclass(frozen=True)
class Lanewise(EngineAdapter):
    precision: str = "float32"
    checkout: Path | None = None  # another version to import, in place of this one

    def prepare(self):
        os.environ["LANEWISE_PRECISION"] = self.precision
        if self.checkout:
            import_from(self.checkout)
        return super().prepare()


def import_from(checkout: Path) -> None:
    """The modules that drive the race stay alive, but every import from here on finds the checkout."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "lanewise"]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout / "src"))
    if not Path(import_module("lanewise").__file__).is_relative_to(checkout / "src"):
        raise ValueError(f"{checkout} is not a checkout of lanewise")


_OURS, _OPENVINO = Lanewise(**vars(ENGINES["lanewise"])), ENGINES["openvino"]
FLOAT32_PEERS = [name for name in ENGINES if name != "lanewise"]
PEERS = [*FLOAT32_PEERS, "openvino-default"]
APPROXIMATE = ["fast", "openvino-default"]  # these do not promise float32's answer
ENTRANTS = {
    "lanewise": _OURS,
    "fast": replace(_OURS, title="lanewise, fast", precision="fast"),
    **{name: ENGINES[name] for name in FLOAT32_PEERS},
    "openvino-default": replace(
        _OPENVINO, title="OpenVINO, default", load=partial(_OPENVINO.load, float32=False)
    ),
}


def from_checkout(folder: Path) -> Lanewise:
    return replace(_OURS, title="baseline", checkout=folder.resolve())


def streaming(engine: EngineAdapter) -> EngineAdapter:
    """The engine, with its state carried from call to call. LiteRT's interpreter does that by itself."""
    return replace(engine, load=_stream) if isinstance(engine, Lanewise) else engine


def _stream(lanewise, job: Job) -> Inference:
    stream = lanewise.load(job.path, threads=job.threads).stream()

    def call() -> Arrays:
        outputs = stream.run(job.feeds)
        return [outputs[name] for name in job.outputs]

    return call
