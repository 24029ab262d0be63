// Each engine at its best on one thread. A loader gives a function from inputs to the outputs' typed arrays,
// which goes through the engine's public interface and pays for the copies in and out.

async function lanewise({ address, outputs, relaxed }) {
  const { load } = await import(address);
  const model = await load(relaxed ? {} : { relaxed: false });
  if (model.relaxed !== relaxed) throw new Error("this browser has no relaxed SIMD");
  return async (inputs) => {
    const results = await model.run(inputs);
    return outputs.map((name) => results[name].data);
  };
}

// Its package has one build for the CPU, which uses no relaxed SIMD.
async function onnxruntime({ address, outputs }) {
  const [{ env, InferenceSession, Tensor }, file] = await Promise.all([
    import("onnxruntime-web/wasm"),
    download(address),
  ]);
  env.wasm.numThreads = 1;
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 };
  const session = await InferenceSession.create(file, options);
  return async (inputs) => {
    const feeds = {};
    for (const name in inputs) feeds[name] = new Tensor(inputs[name].data, inputs[name].shape);
    const results = await session.run(feeds);
    return outputs.map((name) => results[name].data);
  };
}

async function litert({ address, relaxed }) {
  const build = `./node_modules/@litertjs/core/wasm/${relaxed ? "" : "litert_wasm_compat_internal.js"}`;
  const runtime = import("@litertjs/core");
  const [file] = await Promise.all([download(address), runtime.then(({ loadLiteRt }) => loadLiteRt(build))]);
  const { loadAndCompile, Tensor } = await runtime;
  const model = await loadAndCompile(file, { accelerator: "wasm", cpuOptions: { numThreads: 1 } });
  return async (inputs) => {
    const feeds = Object.values(inputs).map(({ data, shape }) => new Tensor(data, shape));
    const results = await model.run(feeds);
    const arrays = results.map((tensor) => tensor.toTypedArray());
    for (const tensor of [...feeds, ...results]) tensor.delete();
    return arrays;
  };
}

async function download(address) {
  const response = await fetch(address);
  return response.bytes();
}

export const loaders = { lanewise, fast: lanewise, onnxruntime, litert };
