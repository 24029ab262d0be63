// The best classes, with the model's own scores. Bars are out of 1, or for logits out of the best.

function read({ values }) {
  const best = [...values.keys()].sort((a, b) => values[b] - values[a]).slice(0, 5);
  const [low, high] = extremes(values), least = Math.min(low, 0), most = low >= 0 && high <= 1 ? 1 : high;
  const rows = best.map((i) => row(labelOf(i), values[i].toFixed(3), (values[i] - least) / (most - least)));
  return { heading: "Top classes", rows, note: naming };
}
