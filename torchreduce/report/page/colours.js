// Each row's colour, and the order in which the rows are drawn.
import { count, data, valuesOf } from "./data.js";
import { onChange, state } from "./state.js";

// `pixels` are in the bytes of a canvas. `order` leaves out the rows that are hidden.
export const paint = {
  pixels: new Uint32Array(count),
  order: new Int32Array(),
};

function pixelOf(hex) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  return new Uint32Array(Uint8Array.of(red, green, blue, 255).buffer)[0];
}

// So that no class hides another. It is the same at every visit.
const shuffled = Int32Array.from({ length: count }, (_, row) => row);
for (let i = count - 1, seed = 1; i > 0; i--) {
  seed = (seed * 48271) % 2147483647;
  const j = seed % (i + 1);
  [shuffled[i], shuffled[j]] = [shuffled[j], shuffled[i]];
}

// The ends of the colour scale, which a few outliers do not set, and then the least and the greatest value.
export function limitsOf(column) {
  if (!column.limits) {
    const sorted = valuesOf(column).filter(Number.isFinite).sort(),
      last = sorted.length - 1;
    const skipped = sorted.length >= data.clipping.rows ? Math.round(last * data.clipping.share) : 0;
    const ends = [sorted[0] ?? NaN, sorted[last] ?? NaN];
    column.limits = [
      ...(sorted[skipped] < sorted[last - skipped] ? [sorted[skipped], sorted[last - skipped]] : ends),
      ...ends,
    ];
  }
  return column.limits;
}

function shadesOf(column) {
  const [low, high] = limitsOf(column), top = data.shades.length - 1;
  const shade = (value) =>
    Math.max(
      0,
      Math.min(top, Math.round((top * (value - low)) / (high - low || 1))),
    );
  return Int32Array.from(
    valuesOf(column),
    (value) => (Number.isNaN(value) ? -1 : shade(value)),
  );
}

onChange(["column", "hidden"], () => {
  const { column, hidden } = state;
  const codes = !column ? new Uint8Array(count) : column.levels ? valuesOf(column) : shadesOf(column);
  const table = (column ? column.colours ?? data.shades : [data.plain]).map(
      pixelOf,
    ),
    blank = pixelOf(data.blank);
  for (let row = 0; row < count; row++) {
    paint.pixels[row] = codes[row] < 0 ? blank : table[codes[row] % table.length];
  }
  // Missing values lie underneath, and high numbers on top.
  const layers = Array.from(
    { length: column?.levels ? 2 : table.length + 1 },
    () => [],
  );
  for (const row of shuffled) {
    if (!hidden.has(codes[row])) {
      layers[Math.min(codes[row] + 1, layers.length - 1)].push(row);
    }
  }
  paint.order = Int32Array.from(layers.flat());
});
