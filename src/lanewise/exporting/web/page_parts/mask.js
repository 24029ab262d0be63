// A mask or a picture, in the colours of the PNG file that `lanewise run` writes.

const { reading, channels, channelsFirst } = result;

function read(tensor, { seen, size }) {
  const [height, width] = tensor.shape.slice(-3).slice(+channelsFirst), count = width * height;
  // Other proportions than the input's show that it is no picture, as with a detector's rows.
  if (!(Math.abs(Math.log(width / height * size[1] / size[0])) < .2)) return;
  const values = tensor.values.map((x) => (isFinite(x) ? x : 0)), image = new ImageData(width, height);
  const at = (i, c) => values[channelsFirst ? c * count + i : i * channels + c];
  image.data.fill(255);
  const shown = reading === "levels" ? levels(image, at, extremes(values), tensor) : classes(image, at, seen);
  penFor($("mask"), [width, height]).putImageData(image, 0, 0);
  Object.assign($("mask").style, placed(moved(WHOLE, seen.inverse())));
  return { heading: channels === 3 ? "Picture" : "Mask", hasMask: true, ...shown };
}

// In the usual range that the values fit, with room to overshoot. Depths and logits get their own.
function levels({ data }, at, [low, high], { type, scale }) {
  let [black, white] = channels === 3 || low === high ? [0, 255] : [low, high];
  if (low >= -1.5 && high <= 1.5) [black, white] = [low >= -.5 ? 0 : -1, 1];
  if (type === "uint8" && !scale) [black, white] = [0, 255];
  for (let c = 0; c < 3; c++) {
    const from = channels === 1 ? 0 : chosen.order === "bgr" ? 2 - c : c;
    for (let i = 0; i < data.length / 4; i++) data[4 * i + c] = 255 * (at(i, from) - black) / (white - black);
  }
  return { note: `${brief(black)} is dark, and ${brief(white)} is bright.` };
}

// A row gives a class's share of the photo, without a letterbox's fill.
function classes({ data, width, height }, at, seen) {
  const [left, top, right, bottom] = moved(WHOLE, seen), found = new Map(), isPair = reading === "pair";
  let total = 0;
  for (let i = 0; i < width * height; i++) {
    let index = channels === 1 ? at(i, 0) : 0;
    for (let c = 1; c < channels; c++) if (at(i, c) > at(i, index)) index = c;
    if (!found.has(index)) {
      const colour = !index ? [0, 0, 0] : isPair ? [255, 255, 255] : colourOf(index - 1);
      found.set(index, { index, colour, area: 0 });
    }
    const own = found.get(index), x = (i % width + .5) / width, y = (Math.floor(i / width) + .5) / height;
    data.set(own.colour, 4 * i);
    if (x > left && x < right && y > top && y < bottom) total++, own.area++;
  }
  const present = [...found.values()].filter(({ area }) => area).sort((a, b) => b.area - a.area);
  const rows = present.map(({ index, colour, area }) => {
    const bar = index ? !isPair && colour : [128, 128, 128];
    return row(labelOf(index), `${(100 * area / total).toFixed(1)}%`, area / total, bar);
  });
  return { rows, note: isPair ? `The bright part is ${labelOf(1)}.` : naming };
}

// Until it hides the photo, a grey mask only darkens it.
const isGrey = reading !== "classes" && channels < 3;
$("opacity").oninput = () => {
  const opacity = $("opacity").value / 100;
  Object.assign($("mask").style, { opacity, mixBlendMode: isGrey && opacity < 1 ? "multiply" : "" });
};
$("opacity").value = isGrey ? 80 : channels === 3 ? 100 : 50;
$("opacity").oninput();
