// Serves node.py: each line that it reads is the body of an async function, with its arguments by name.
import { createInterface } from "node:readline";
import { setFlagsFromString } from "node:v8";

// Node 20 has relaxed SIMD only on request.
if (parseInt(process.versions.node) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");

const AsyncFunction = (async () => {}).constructor;
const warnings = [];
console.warn = (text) => warnings.push(text);
console.log = console.error;
globalThis.held = new Map();

function decoded(key, value) {
  if (!value?.base64Of) return value;
  const { buffer } = new Uint8Array(Buffer.from(value.text, "base64"));
  return { data: new globalThis[value.base64Of](buffer), shape: value.shape };
}

function encoded(key, value) {
  if (!ArrayBuffer.isView(value?.data)) return value;
  const { data, shape } = value;
  const text = Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  return { base64Of: data.constructor.name, text, shape };
}

for await (const line of createInterface({ input: process.stdin })) {
  const { body, values } = JSON.parse(line, decoded);
  const reply = {};
  try {
    reply.result = await new AsyncFunction(...Object.keys(values), body)(...Object.values(values));
  } catch (error) {
    reply.error = error.name === "Error" ? error.message : error.stack;
  }
  process.stdout.write(`${JSON.stringify({ ...reply, warnings: warnings.splice(0) }, encoded)}\n`);
}
