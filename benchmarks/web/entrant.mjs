// One engine with one model, as a race drives it. Arrays come from Python and go back in Base64.

import { loaders } from "./engines.mjs";

const ARRAYS = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array };

let call, inputs;

export function feed(encoded) {
  inputs = {};
  for (const { name, type, shape, bytes } of encoded) {
    inputs[name] = { data: new ARRAYS[type](Uint8Array.fromBase64(bytes).buffer), shape };
  }
}

// Gives the seconds from the start of the engine's import to its first result.
export async function start({ engine, ...model }) {
  const begun = performance.now();
  call = await loaders[engine](model);
  await call(inputs);
  return (performance.now() - begun) / 1e3;
}

export async function answer() {
  return (await call(inputs)).map((array) => ({
    type: Object.keys(ARRAYS).find((type) => array instanceof ARRAYS[type]),
    bytes: new Uint8Array(array.buffer, array.byteOffset, array.byteLength).toBase64(),
  }));
}

// Gives the seconds of each call that it takes to fill `seconds`, after one that fills the caches.
export async function burst(seconds) {
  await call(inputs);
  const times = [];
  const deadline = performance.now() + seconds * 1e3;
  do {
    const begun = performance.now();
    await call(inputs);
    times.push((performance.now() - begun) / 1e3);
  } while (performance.now() < deadline);
  return times;
}
