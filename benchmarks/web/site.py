"""What the browser is served: the page, the rivals' packages and models, and fresh exports."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from unittest.mock import patch

import lanewise
from benchmarks.entrants import Lanewise
from lanewise.tools.comparing.race import Entrant
from tests.web.browser import npm_packages, serving

_HERE = Path(__file__).parent
_MANIFEST = _HERE / "package.json"


@dataclass(frozen=True)
class Site:
    folder: Path
    address: str
    sent: list[int]  # the bytes of each file that the server has sent

    def publish(self, entrant: Entrant) -> str:
        """The address of a rival's model or of our script. A model is exported once in the site's life."""
        model = entrant.job.path
        if not isinstance(entrant.engine, Lanewise):
            if not (link := self.folder / model.name).exists():
                link.symlink_to(model.resolve())
            return self.address + model.name
        name = f"{model.stem}-{entrant.engine.precision}"
        if not (self.folder / name).exists():
            lanewise.export(model, self.folder / name, target="wasm", precision=entrant.engine.precision)
        return f"{self.address}{name}/model.mjs"


@contextmanager
def served() -> Iterator[Site]:
    sent: list[int] = []

    def send(_, file, connection) -> None:
        sent.append(Path(file.name).stat().st_size)
        copyfileobj(file, connection)

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "node_modules").symlink_to(npm_packages(_MANIFEST))
        for file in (_HERE / "index.html", *_HERE.glob("*.mjs")):
            (folder / file.name).symlink_to(file)
        # Only an isolated page has a clock that is fine enough for the shortest calls.
        with (
            serving(folder, isolated=True) as address,
            patch.object(SimpleHTTPRequestHandler, "copyfile", send),
        ):
            yield Site(folder, address, sent)


def rivals_versions() -> dict[str, str]:
    return json.loads(_MANIFEST.read_bytes())["dependencies"]
