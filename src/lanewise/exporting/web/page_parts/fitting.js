// Where the photo lies in the model's input. A size is a width and a height.

const $ = (id) => document.getElementById(id);
const clamp = (x, least, most) => Math.min(Math.max(x, least), most);

function penFor(canvas, [width, height], fillStyle) {
  const pen = Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true });
  Object.assign(pen, { fillStyle, imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  return pen;
}

// The nearest size that the model was exported for, in the same proportions as far as that allows.
function allowed(size) {
  const ratios = (end) => input.ranges.map((range, axis) => range[end] / size[axis]);
  const scale = Math.min(Math.max(1, ...ratios(0)), ...ratios(1));
  return input.ranges.map(([least, most, step], axis) =>
    least + step * Math.round((clamp(size[axis] * scale, least, most) - least) / step));
}

// The size that a Preprocess makes of a frame.
function following(frame, { size, multiple }) {
  const scale = size[0] / frame[0] || size[1] / frame[1] || 1;
  return size.map((side, axis) => side ?? (Math.round(frame[axis] * scale / multiple) || 1) * multiple);
}

// The matrix that fits one size to another.
function fitting(from, to, fit) {
  const crops = fit === "crop", scale = (crops ? Math.max : Math.min)(to[0] / from[0], to[1] / from[1]);
  const [[a, x], [d, y]] = to.map((side, axis) => {
    const exact = fit === "stretch" ? side : from[axis] * scale;
    const length = crops ? exact : Math.round(exact) || 1, margin = (side - length) / 2;
    return [length / from[axis], crops ? margin : input.isCentred ? Math.floor(margin) : 0];
  });
  return new DOMMatrix([a, 0, 0, d, x, y]);
}

// Both matrices start from fractions of the photo. `given` leads to pixels of the input, whose size is
// `outer`. `seen` leads to fractions of the network's own picture, whose `size` differs with a Preprocess.
function fitted(photo, fit) {
  const own = [photo.width, photo.height], outer = allowed(input.size ?? own);
  const given = fitting(own, outer, fit).scale(...own);
  const size = input.frame ? following(outer, input.frame) : outer;
  const seen = fitting(size, [1, 1], "stretch").multiply(fitting(outer, size, fit)).multiply(given);
  return { given, outer, seen, size };
}
