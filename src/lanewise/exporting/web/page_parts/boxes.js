// The rows of Boxes. The best lies on top.

function read({ values }, { given }) {
  const rows = [], marks = [];
  for (let i = 0; i < values.length; i += 6) {
    const [score, index] = values.subarray(i + 4), colour = colourOf(index), label = labelOf(index);
    const edges = inside(moved([...values.subarray(i, i + 4)], given.inverse()));
    // Near the right side a caption grows to the left, so that it stays in the picture.
    const side = edges[0] > .6 ? "right" : "left";
    const caption = element("b", { [side]: 0 }, `${label.slice(0, 40)} ${score.toFixed(2)}`);
    marks.unshift(element("div", { ...placed(edges), "--colour": `rgb(${colour})` }, caption));
    rows.push(row(label, score.toFixed(3), score, colour));
  }
  return { heading: `${rows.length || "No"} box${rows.length === 1 ? "" : "es"}`, rows, marks, note: naming };
}
