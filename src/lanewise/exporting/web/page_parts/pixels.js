// For a model that takes no ImageData: its tensor, and the visitor's choices for that.

// Each row becomes a column of `side` pixels, of which it covers `length` from `start`. This is the bilinear
// filter of Pillow, or without antialiasing of OpenCV. A canvas has its own, which moves the scores.
function resized({ data, width, height }, side, start, length) {
  const to = new ImageData(height, side), pixels = to.data.fill(255), spacing = width / length;
  const radius = input.antialias ? Math.max(spacing, 1) : 1;
  for (let x = 0; x < side; x++) {
    const peak = (x + .5 - start) * spacing - .5, first = Math.max(Math.ceil(peak - radius), 0), weights = [];
    for (let i = first; i < Math.min(peak + radius, width); i++) weights.push(radius - Math.abs(i - peak));
    const total = x + .5 > start && x + .5 < start + length && weights.reduce((a, b) => a + b);
    for (let y = 0; y < height; y++) {
      for (let c = 0; c < 3; c++) {
        let sum = 0;
        for (let i = 0; i < weights.length; i++) sum += weights[i] * data[4 * (y * width + first + i) + c];
        pixels[4 * (x * height + y) + c] = total ? sum / total : input.fill[c];
      }
    }
  }
  return to;
}

function inputOf(photo, { given, outer: [width, height] }) {
  const whole = photo.getContext("2d").getImageData(0, 0, photo.width, photo.height);
  const { data } = resized(resized(whole, width, given.e, given.a), height, given.f, given.d);
  const { type, rank, channels, channelsFirst } = input, { gain, offset } = input.values[chosen.values];
  const Type = self[`${type[0].toUpperCase()}${type.slice(1)}Array`] ?? BigInt64Array;
  const count = width * height, to = new Type(count * channels);
  const span = 256 ** Type.BYTES_PER_ELEMENT, least = type[0] === "u" ? 0 : -span / 2;
  const grey = (j) => Math.round(.299 * data[j] + .587 * data[j + 1] + .114 * data[j + 2]);
  for (let c = 0; c < channels; c++) {
    const from = chosen.order === "bgr" && c < 3 ? 2 - c : c;
    const table = Type.from({ length: 256 }, (_, level) => {
      const value = level * (gain[from] ?? gain[0]) + (offset[from] ?? offset[0]);
      // Arrays of numbers and arrays of BigInts both take a string.
      return type === "float32" ? value : String(clamp(Math.round(value), least, least + span - 1));
    });
    for (let i = 0; i < count; i++) {
      const level = channels > 1 ? data[4 * i + from] : grey(4 * i);
      to[channelsFirst ? c * count + i : i * channels + c] = table[level];
    }
  }
  const shape = channelsFirst ? [1, channels, height, width] : [1, height, width, channels];
  return { data: to, shape: rank > 2 ? shape.slice(-rank) : [height, width] };
}

if (!input.frame) {
  const texts = { "": "Choose\u2026", stated: "as stated", unit: "unit: 0 to 1", signed: "signed: -1 to 1",
    raw: "raw: 0 to 255" };
  const names = [...(input.usual ? [] : [""]), ...Object.keys(input.values)];
  $("values").append(...names.map((name) => new Option(texts[name] ?? name, name)));
  for (const id in chosen) $(id).value = chosen[id];
  say("why", input.statedBy ? `The values are from ${input.statedBy}.` :
    "The model does not state which values it takes, and wrong ones give wrong answers. " +
    "To build your choices in, export with --preset, --bgr and --fit.");
  $("pixels").hidden = false;
  $("pixels").onchange = ({ target }) => {
    chosen[target.id] = target.value;
    if (!$("view").hidden && !camera) run();
  };
}
