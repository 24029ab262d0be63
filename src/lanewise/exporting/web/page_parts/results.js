// Marks on the photo, and rows beside it. Text is only ever appended as text.

const WHOLE = [0, 0, 1, 1];
const chosen = { values: input.frame ? "raw" : input.usual, order: input.order, fit: input.fit };
const naming = result.labels?.length ? "" : "To name the classes, export with --labels FILE.";
const labelOf = (index) => result.labels[index] ?? `class ${index}`;
const percent = (share) => `${100 * share}%`;
const brief = (x) => +x.toPrecision(4);
const extremes = (values) => [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
// Steps of the golden ratio keep the hues apart.
const colourOf = (index) => [5, 3, 1].map((n) => {
  const k = (n + index % 255 * .618 * 6) % 6;
  return Math.round(255 - 204 * clamp(Math.min(k, 4 - k), 0, 1));
});

// Edges are the left, top, right and bottom.
const moved = (edges, { a, d, e, f }) => edges.map((edge, i) => (i % 2 ? edge * d + f : edge * a + e));
const inside = (edges) => edges.map((edge) => clamp(edge, 0, 1));
const placed = ([left, top, right, bottom]) =>
  ({ left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) });

function element(tag, style, ...children) {
  const made = document.createElement(tag);
  for (const name in style) made.style.setProperty(name, style[name]);
  made.append(...children);
  return made;
}

// An option is set as code, and so is not broken at its dashes.
const say = (id, text) =>
  $(id).replaceChildren(...text.split(/(--\w+)/).map((x, i) => (i % 2 ? element("code", {}, x) : x)));

function row(text, value, share, colour) {
  const bar = element("i", { "--share": percent(share), "--colour": colour ? `rgb(${colour})` : "" });
  return element("li", {}, element("span", {}, text), element("b", {}, value), share >= 0 ? bar : "");
}

function describe(outputs, placing) {
  const tensors = model.outputs.map((info) => {
    const { data, shape } = outputs[info.name], { scale = 1, zeroPoint = 0 } = info;
    const values = new Float32Array(data.length).map((_, i) => (Number(data[i]) - zeroPoint) * scale);
    return { ...info, shape, values };
  });
  const shown = result.kind !== "outputs" && read(tensors[0], placing) || {
    heading: "Outputs",
    rows: tensors.map(({ name, shape, values }) =>
      row(`${name}\n[${shape.join(", ")}]`, values.length ? extremes(values).map(brief).join(" to ") : "")),
    note: "These are not classes or one mask. For a YOLO or SSD detector, export with --boxes.",
  };
  const crop = element("span", placed(inside(moved(WHOLE, placing.seen.inverse()))));
  return { ...shown, marks: [crop, ...shown.marks ?? []] };
}

function show({ heading = "Results", rows = [], marks = [], note = "", time = "", about = "", hasMask }) {
  $("list").replaceChildren(...rows);
  $("marks").replaceChildren(...marks);
  $("mask").hidden = $("blend").hidden = !hasMask;
  for (const [id, text] of Object.entries({ heading, note, time, about })) say(id, text);
}
