"""Runs that are shared with workers, under Node."""

import shutil

import pytest

from tests.api.compiled.models import bits
from tests.exporting.machines import call
from tests.support.guarded import assert_matches
from tests.support.onnx_models import noise, runtime_session
from tests.support.small_models import two_layers
from tests.support.threads import sharing_eagerly
from tests.web.watching import exported, is_memory_freed, refusal, watched_load

FEEDS = {"x": noise(1, 3, 40, 64)}
SLEEP = "const sleep = (time) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, time)"
# The words of the model's notes.
JOINED, BUSY, DROVE, OVERTAKEN = range(4)


def wrapping(functions):
    """JavaScript that replaces some of the module's functions. They can use `own`, `memory` and `sleep`."""
    return f"""{{ {SLEEP}, {{ instantiate }} = WebAssembly;
    WebAssembly.instantiate = async (module, imports) => {{
        const own = (await instantiate(module, imports)).exports, {{ memory }} = imports.env;
        return {{ exports: {{ ...own, {functions} }} }};
    }} }}"""


def in_work(statements):
    """A worker's `work` becomes these, with the model's `notes`."""
    notes = 'const notes = require("node:worker_threads").workerData;'
    return notes + wrapping(f"work(workspace) {{ Atomics.add(notes, {JOINED}, 1); {statements} }}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    path, shapes = two_layers(folder / "net.onnx", "1,3,H,64"), {"x": (1, 3, range(8, 2001), 64)}
    with sharing_eagerly():
        return exported(path, folder, threads=3, shapes=shapes)


@pytest.fixture(scope="module")
def alone(node, folder):
    with node.load(folder) as model:
        assert_matches(model.run(FEEDS).values(), runtime_session(folder / "net.onnx")(FEEDS).values())
        yield model


def assert_repeats(model, alone, feeds=FEEDS, runs=20):
    """With other inputs in between, so that no result can be left over from the run before."""
    body = """const other = { x: { ...feeds.x, data: feeds.x.data.map((value) => -value) } };
    for (let run = 0; run < runs; run++) {
        await model.run(other);
        const { data } = (await model.run(feeds)).y;
        if (!Buffer.from(data.buffer).equals(Buffer.from(expected.data.buffer))) return run;
    }"""
    assert model.evaluate(body, feeds=feeds, expected=alone.run(feeds)["y"], runs=runs) is None


def notes_of(model):
    return model.evaluate("return [...model.notes]")


@pytest.mark.parametrize(
    ("threads", "runs"), [(2, 30), *[pytest.param(n, 500, marks=pytest.mark.slow) for n in (2, 3)]]
)
def test_threads_give_the_bits_of_one_as_the_memory_grows(node, folder, alone, threads, runs):
    with watched_load(node, folder, threads=threads, in_worker=in_work("own.work(workspace)")) as model:
        assert model.threads == threads and not node.warnings
        for height in 8, 41, 300, 2000, 9:
            assert_repeats(model, alone, {"x": noise(1, 3, height, 64)}, runs if height < 100 else runs // 10)
        assert notes_of(model)[JOINED]
        used = model.evaluate("return model.memory.deref().buffer.byteLength")
        assert model.limits["shared"] and model.limits["maximum"] << 16 < used * 1.5


@pytest.mark.parametrize(("wanted", "cores", "threads"), [(9, 8, 3), (3, 2, 2), (2, 1, 1)])
def test_threads_are_held_to_the_cores_and_the_export(node, folder, alone, wanted, cores, threads):
    with watched_load(node, folder, threads=wanted, cores=cores) as model:
        assert model.threads == threads == model.evaluate("return model.workers.length") + 1
        assert bits(model.run(FEEDS)) == bits(alone.run(FEEDS))


def test_the_caller_drives_and_waits_for_a_slow_worker_to_leave(node, folder, alone):
    worker = in_work(f"""
        Atomics.store(notes, {BUSY}, 1);
        if (!new Int32Array(memory.buffer, workspace)[1]) notes[{DROVE}]++;
        own.work(workspace);
        sleep(10);
        Atomics.store(notes, {BUSY}, 0);""")
    caller = wrapping(f"""
        work: (workspace) => (sleep(3), own.work(workspace)),
        bounds: (...given) => ((notes[{OVERTAKEN}] += Atomics.load(notes, {BUSY})), own.bounds(...given))""")
    with watched_load(node, folder, threads=2, setup=caller, in_worker=worker) as model:
        assert_repeats(model, alone, {"x": noise(1, 3, 1000, 64)}, runs=8)
        notes = notes_of(model)
    assert notes[JOINED] and not notes[DROVE] and not notes[OVERTAKEN]


@pytest.mark.slow
def test_a_late_worker_joins_later(node, folder, alone):
    held_back = f"{in_work('own.work(workspace)')}; Atomics.wait(notes, {BUSY}, 0)"
    with watched_load(node, folder, threads=2, in_worker=held_back) as model:
        assert_repeats(model, alone)
        assert not notes_of(model)[JOINED]
        model.evaluate(f"Atomics.store(model.notes, {BUSY}, 1); Atomics.notify(model.notes, {BUSY})")
        model.evaluate(f"while (!model.notes[{JOINED}]) await model.run(feeds)", feeds=FEEDS)
        assert_repeats(model, alone)


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ({"in_worker": "throw new Error('no luck')"}, "a worker did not start (no luck)"),
        ({"in_worker": "WebAssembly.instantiate = null"}, "a worker did not start (WebAssembly.instantiate"),
        ({"setup": "threads.Worker = function () { throw new Error('none') }"}, "did not start (none)"),
        (
            {"setup": "WebAssembly.Memory = function (x) { return new Memory(x.shared ? {} : x) }"},
            "bytes of memory",
        ),
    ],
)
def test_without_workers_the_caller_works_alone_and_says_why(node, folder, alone, trouble, reason):
    with watched_load(node, folder, threads=2, **trouble) as model:
        (warning,) = node.warnings
        assert model.threads == 1 and reason in warning and "fewer threads" in warning
        assert_repeats(model, alone)


def test_idle_workers_sleep_and_closing_ends_them(node, folder):
    counting = f"""const {{ workerData: notes }} = require("node:worker_threads"), {{ load }} = Atomics;
    Atomics.load = (...given) => (notes[{BUSY}]++, load(...given))"""
    with watched_load(node, folder, threads=3, in_worker=counting) as model:
        model.run(FEEDS)
        watching = f"""const looks = model.notes[{BUSY}];
        await new Promise((resolve) => setTimeout(resolve, 100));
        return [looks, model.notes[{BUSY}]];"""
        before, after = model.evaluate(watching)
        assert after > 0 and after - before < 20  # a few, from those that were still on their way out
        model.evaluate("""const { once } = await import("node:events");
        const exits = model.workers.map((worker) => once(worker, "exit"));
        model.close();
        await Promise.all(exits);""")
    assert is_memory_freed(model)


def test_a_run_that_breaks_off_closes_the_model(node, folder):
    with watched_load(node, folder, threads=2, setup=wrapping("work: () => own.work(2 ** 30)")) as model:
        with refusal("a run broke off, so the model has been closed (memory access out of bounds)"):
            model.run(FEEDS)
        with refusal("the model has been closed"):
            model.run(FEEDS)


def test_node_ends_with_a_model_still_open(folder, tmp_path):
    script = f"""import {{ load }} from "{(folder / "model.mjs").as_uri()}";
    const model = await load({{ threads: 2 }});
    const {{ y }} = await model.run({{ x: {{ data: new Float32Array(1536), shape: [1, 3, 8, 64] }} }});
    console.log(y.shape);"""
    assert call("node", "--input-type=module", "-e", script, cwd=tmp_path) == b"[ 1, 4, 8, 64 ]\n"


def test_an_isolated_page_without_shared_memory_has_one_thread(node, folder, tmp_path):
    """As in WebKitGTK."""
    script = shutil.copytree(folder, tmp_path / "copy") / "model.mjs"
    script.write_text(f"{script.read_text()}const SharedArrayBuffer = undefined;")
    with watched_load(node, script.parent, threads=2) as model:
        assert model.threads == 1 and "SharedArrayBuffer" in node.warnings[0]
