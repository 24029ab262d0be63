// Walks the plans in a stream that tests/exporting/sweeping.py wrote, and gives their outputs.
// All that is not given is NaN, and so is a fence beside each array, which must stay so.
const FENCE = 256, STACK = 1 << 18;

export function sweep(code, stream, firstFree) {
  const memory = new WebAssembly.Memory({ initial: 2048, maximum: 2048 });
  const { exports } = new WebAssembly.Instance(new WebAssembly.Module(code), { env: { memory } });
  const bytes = new Uint8Array(memory.buffer), words = new Uint32Array(memory.buffer);
  const reader = new DataView(stream.buffer), results = [];
  let position = 0, free, fences;
  exports.stack.value = bytes.length;

  const word = () => reader.getInt32((position += 4) - 4, true);
  const repeat = (count, make) => Array.from({ length: count }, make);
  function room(size) {
    const start = Math.ceil(free / 64) * 64 + FENCE;
    free = start + size + FENCE;
    if (free > bytes.length - STACK) throw new Error("the case is too large");
    bytes.fill(0xff, start - FENCE, free);
    fences.push(start - FENCE, start + size);
    return start;
  }
  function given() {
    const size = word(), start = room(size);
    bytes.set(stream.subarray(position, (position += size)), start);
    return start;
  }
  function listed(addresses) {
    const start = room(4 * addresses.length);
    words.set(addresses, start / 4);
    return start;
  }

  for (let number = 0, count = word(); number < count; number++) {
    [free, fences] = [firstFree, []];
    const [, steps, arena, scratch, workspace, controlBytes] = repeat(6, word);
    const [used, inputs, outputs, constants] = repeat(4, word);
    const kernels = listed(repeat(used, () => words[exports.table() / 4 + word()]));
    const sizes = repeat(outputs, word);
    const read = repeat(inputs, given), written = sizes.map(room), start = room(workspace);
    const bases = listed([start + arena, start, ...read, ...written, ...repeat(constants, given)]);
    const control = controlBytes && listed(repeat(controlBytes / 4, () => 0));
    exports.walk(given(), kernels, bases, scratch, 0, steps, control);
    if (fences.some((at) => bytes.subarray(at, at + FENCE).some((byte) => byte !== 0xff))) {
      throw new Error(`plan ${number} wrote outside its arrays`);
    }
    results.push(...written.map((at, i) => bytes.slice(at, at + sizes[i])));
  }
  return Buffer.concat(results);
}
