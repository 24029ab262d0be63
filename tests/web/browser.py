"""A static server on localhost, headless Chromium, and npm packages."""

import hashlib
import shutil
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import platformdirs

from tests.support.availability import require, require_module, require_program

ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}

_BROWSERS = "chromium", "chromium-browser", "google-chrome"
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
_MANIFEST = Path(__file__).with_name("package.json")


class _Handler(SimpleHTTPRequestHandler):
    extensions_map = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}  # noqa: RUF012

    def __init__(self, *arguments, added_headers, **options):
        self._added_headers = added_headers
        with suppress(ConnectionError):  # a page may close in the middle of a download
            super().__init__(*arguments, **options)

    def end_headers(self):
        for name, value in self._added_headers.items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, isolated=False, caching="no-store"):
    """Gives the folder's address, which ends in a slash. Threads need a page that is `isolated`."""
    headers = {"Cache-Control": caching} | (ISOLATION if isolated else {})
    handler = partial(_Handler, directory=str(folder), added_headers=headers)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def launched(*flags):
    """Playwright's `Browser`. It holds the thread's event loop, so this cannot be nested."""
    program = next(filter(None, map(shutil.which, _BROWSERS)), None)
    require(program, "needs the program chromium")
    with (
        require_module("playwright.sync_api").sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=[*_FLAGS, *flags])) as browser,
    ):
        yield browser


@contextmanager
def opened(browser, address, **options):
    """A page with the `options` of Playwright's `new_context`. An error that it leaves uncaught fails."""
    with closing(browser.new_context(**options)) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        yield page
    assert not errors, [error.stack or error.message for error in errors]


def npm_packages(manifest=_MANIFEST):
    """The `node_modules` of a package.json, with its programs in `.bin`. It stays in the user's cache."""
    require_program("node")
    cache = platformdirs.user_cache_path("lanewise-npm", ensure_exists=True)
    folder = cache / hashlib.sha256(manifest.read_bytes()).hexdigest()[:16]
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (staged := Path(scratch, "staged")).mkdir()
            shutil.copyfile(manifest, staged / "package.json")
            command = require_program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"
            done = subprocess.run(command, cwd=staged, capture_output=True, text=True, timeout=600)
            require(done.returncode == 0, f"needs npm to install {manifest}: {done.stderr[-1000:]}")
            with suppress(OSError):  # another process was first
                staged.rename(folder)
    return folder / "node_modules"
