"""Who can race: the engines of `lanewise bench`, and variants of two of them."""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lanewise.tools.comparing.engines import ENGINES, EngineAdapter


@dataclass(frozen=True)
class Lanewise(EngineAdapter):
    precision: str = "float32"
    checkout: Path | None = None  # another version to import, in place of this one

    def prepare(self):
        os.environ["LANEWISE_PRECISION"] = self.precision
        if self.checkout is None:
            return super().prepare()
        # The modules that drive the race stay alive, but every import from here on finds the checkout.
        for name in [name for name in sys.modules if name.partition(".")[0] == "lanewise"]:
            del sys.modules[name]
        sys.path.insert(0, str(self.checkout / "src"))
        lanewise = super().prepare()
        if not Path(lanewise.__file__).is_relative_to(self.checkout / "src"):
            raise ValueError(f"{self.checkout} is not a checkout of lanewise")
        return lanewise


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
