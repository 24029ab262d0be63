"""What the tests of the loader share: an export, and a load whose surroundings they choose."""

import re

import pytest

import lanewise
from tests.web.node import NodeError

# For as long as `load` takes, `setup` may replace parts of WebAssembly, and of Node's `os` and `threads`.
_LOAD = """(async () => {
    const { createRequire, syncBuiltinESMExports } = await import("node:module");
    const [os, threads] = ["os", "worker_threads"].map(createRequire(address));
    const { Memory, instantiate } = WebAssembly, { Worker } = threads, { availableParallelism } = os;
    const seen = { workers: [] }, notes = new Int32Array(new SharedArrayBuffer(16));
    WebAssembly.Memory = function (limits) {
        const memory = new Memory(limits);
        Object.assign(seen, { limits, memory: new WeakRef(memory) });
        return memory;
    };
    threads.Worker = function (code, options) {
        seen.workers.push(new Worker(`${inWorker};${code}`, { ...options, workerData: notes }));
        return seen.workers.at(-1);
    };
    os.availableParallelism = () => cores;
    eval(setup);
    syncBuiltinESMExports();
    try {
        const model = await (await import(address)).load(options), { workers, ...others } = seen;
        return Object.defineProperties(Object.assign(model, others), {
            workers: { value: workers },
            notes: { value: notes },
        });
    } finally {
        Object.assign(WebAssembly, { Memory, instantiate });
        [threads.Worker, os.availableParallelism] = [Worker, availableParallelism];
        syncBuiltinESMExports();
    }
})()"""


def exported(model, folder, threads=1, **options):
    lanewise.export(model, folder, target="wasm", threads=threads, **options)
    return folder


def refusal(text):
    return pytest.raises(NodeError, match=re.escape(text))


def watched_load(node, folder, *, cores=4, setup="", in_worker="", **options):
    """The model also has its `workers`, a weak reference to its `memory`, and the `limits` of that.

    Each worker first runs `in_worker`. Its `workerData` is the model's `notes`, four shared words.
    """
    values = {"cores": cores, "setup": setup, "inWorker": in_worker, "options": options}
    return node.hold(_LOAD, address=node.address(folder), **values)


def is_memory_freed(model):
    return model.evaluate("""(await import("node:v8")).setFlagsFromString("--expose-gc");
    await new Promise((resolve) => setTimeout(resolve, 50));
    (await import("node:vm")).runInNewContext("gc")();
    return !model.memory.deref();""")
