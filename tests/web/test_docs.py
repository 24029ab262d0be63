"""docs/web.md, followed to the letter."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.exporting.machines import call
from tests.support.availability import require, require_program
from tests.support.pages import follow
from tests.web.browser import npm_packages, opened, serving
from tests.web.test_loader import MIXED
from tests.web.watching import exported

pytestmark = pytest.mark.slow

CAT = "class 286"  # Egyptian cat

# Beside the manual's page: one that compares two threads with one, in itself and in a worker.
THREADS = {
    "threads.html": '<script type="module" src="./threads.js"></script>',
    "threads.js": """import { compare } from "./compare.js";
        const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
        const inWorker = await new Promise((resolve) => (worker.onmessage = resolve));
        window.found = [inWorker.data, await compare()];""",
    "worker.js": 'import { compare } from "./compare.js"; compare().then(postMessage, reportError);',
    "compare.js": """import { load } from "./web/model.mjs";
        export async function compare() {
          const models = [await load(), await load({ threads: 2 })];
          let isSame = true;
          for (let side = 20; side < 2000; side *= 2) {
            const image = new ImageData(new Uint8ClampedArray(side * side * 4).map((_, i) => i % 251), side);
            const [one, two] = await Promise.all(models.map((model) => model.run(image)));
            const { name } = models[0].outputs[0];
            isSame &&= one[name].data.every((score, i) => score === two[name].data[i]);
          }
          for (const model of models) model.close();
          return { threads: models[1].threads, relaxed: models[1].relaxed, isSame };
        }""",
}


@pytest.fixture(scope="module")
def project(shared, tmp_path_factory):
    require_program("node")
    folder = tmp_path_factory.mktemp("project")
    shutil.copy(shared / "models/tflite/mobilenet_v1_025_f32.tflite", folder / "mobilenet.tflite")
    shutil.copy(shared / "images/cat.png", folder)
    (folder / "shown.txt").write_text(follow("web.md", folder, left_out=["console"]))
    for name, text in THREADS.items():
        (folder / name).write_text(text)
    return folder


def vite_build(folder, *arguments):
    command = npm_packages() / ".bin/vite", "build", *arguments
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and not done.stderr and "warn" not in done.stdout.lower()
    return folder / "dist"


@pytest.fixture(scope="module")
def threads_build(project, tmp_path_factory):
    require(os.cpu_count() > 1, "needs two cores")
    folder = shutil.copytree(project, tmp_path_factory.mktemp("threads") / "project")
    (folder / "threads.html").replace(folder / "index.html")
    return vite_build(folder, "--base=./")


@contextmanager
def developing(folder):
    command = npm_packages() / ".bin/vite", "--host=127.0.0.1", "--port=0"
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            lines = (re.sub(r"\x1b\[\d+m", "", line) for line in server.stdout)
            yield next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
        finally:
            server.terminate()
        assert not re.search("warn|error", server.stdout.read(), re.I)


def test_node_finds_a_cat(project):
    assert (project / "shown.txt").read_text().splitlines()[-1] == CAT


@pytest.mark.parametrize(
    "server",
    [serving, lambda folder: serving(vite_build(folder)), developing],
    ids=["static", "build", "dev"],
)
def test_the_page_finds_a_cat(project, browser, server):
    with server(project) as address, opened(browser, address) as page:
        page.locator("input:enabled").set_input_files(project / "cat.png")
        assert page.locator("output:not(:empty)").text_content() == CAT


def compared(browser, address, policy=None):
    """What the page of THREADS finds, and its warnings."""
    with opened(browser, "about:blank") as page:
        warnings = []
        page.on("console", lambda message: message.type == "warning" and warnings.append(message.text))
        if policy:
            page.route(address, lambda route: _with_policy(route, policy))
        page.goto(address)
        return page.wait_for_function("() => window.found").json_value(), warnings


def _with_policy(route, policy):
    response = route.fetch()
    route.fulfill(response=response, headers=response.headers | {"content-security-policy": policy})


def test_an_isolated_page_and_its_worker_have_threads(threads_build, browser):
    with serving(threads_build.parent, isolated=True) as address:
        found, warnings = compared(browser, f"{address}dist/")
    assert found == [{"threads": 2, "relaxed": True, "isSame": True}] * 2 and not warnings


def test_another_page_is_told_which_headers_it_lacks(threads_build, browser):
    with serving(threads_build) as address:
        found, warnings = compared(browser, address)
    assert found == [{"threads": 1, "relaxed": True, "isSame": True}] * 2
    assert re.search("Cross-Origin-Opener-Policy: same-origin .*-Embedder-Policy: require-corp", warnings[-1])


@pytest.mark.parametrize(("workers", "threads"), [("'self' blob:", 2), ("'self'", 1)])
def test_threads_need_what_the_page_says_of_a_security_policy(threads_build, browser, workers, threads):
    policy = f"default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; worker-src {workers}"
    with serving(threads_build, isolated=True) as address:
        (_, found), warnings = compared(browser, address, policy)
    assert found == {"threads": threads, "relaxed": True, "isSame": True}
    assert ["worker-src" in text for text in warnings] == [True] * (2 - threads)


def test_the_declarations_know_the_names_and_types(project):
    exported(MIXED, project / "mixed", shapes={"rows": (range(1, 9), 2)})
    (project / "typed.mts").write_text("""
        import { load } from "./web/model.mjs";
        import { load as loadMixed, type Inputs } from "./mixed/model.mjs";

        const classifier = await load({ threads: 2, relaxed: false, seed: 1n }), image = new ImageData(1, 1);
        await classifier.run(image);
        await classifier.stream().run({ input: image });
        await classifier.run({ data: image.data, shape: [1, 1, 4] as const });
        // @ts-expect-error
        await load({ thread: 2 });

        const model = await loadMixed(), x = new Float32Array(6), rows = new BigInt64Array(2);
        const flags = new Uint8Array(3), levels = new Uint8ClampedArray(3);
        const feeds: Inputs = { x, rows: { data: rows, shape: [1, 2] }, flags, levels, factor: x };
        const outputs = await model.run(feeds);
        const negated: BigInt64Array = outputs.negated.data, extent: number = outputs.scaled.shape[0];
        await model.run({ ...feeds, x: outputs.scaled });
        console.log(outputs[model.outputs[0].name].shape, negated, extent);
        // @ts-expect-error
        outputs.scores;
        // @ts-expect-error
        await model.run({ ...feeds, rows });
        // @ts-expect-error
        await model.run({ ...feeds, x: new Float64Array(6) });
        // @ts-expect-error
        await model.run({ x });
        // @ts-expect-error
        await model.run(image);
    """)
    options = "--strict", "--noEmit", "--target", "es2022", "--module", "nodenext"
    assert call(npm_packages() / ".bin/tsc", *options, "typed.mts", cwd=project) == b""
