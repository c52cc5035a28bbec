// The packed rows. Users' text reaches the page only through textContent, values and fillText.
export const data = JSON.parse(document.getElementById("points").textContent);
export const count = data.ids.length;
export const columns = [...data.annotations, ...data.features];

const TYPES = {
  u1: Uint8Array,
  i1: Int8Array,
  u2: Uint16Array,
  i4: Int32Array,
  f4: Float32Array,
  f8: Float64Array,
};
const decoded = atob(data.blob), blob = new Uint8Array(decoded.length);
for (let i = 0; i < blob.length; i++) blob[i] = decoded.charCodeAt(i);

export function arrayAt([type, offset, length]) {
  return new TYPES[type](blob.buffer, offset, length);
}

// One value for each row: a number, or the code of a class, which is -1 where it is missing.
export function valuesOf(column) {
  const values = arrayAt(column.values);
  if (!column.rows) return values;
  if (!column.dense) {
    column.dense = new values.constructor(count);
    arrayAt(column.rows).forEach((row, i) => (column.dense[row] = values[i]));
  }
  return column.dense;
}

// The value as it was given. A float32 shows by the fewest digits that name it.
export function textOf(column, value) {
  if (column.levels) return column.levels[value] ?? "missing";
  if (Number.isNaN(value)) return "missing";
  for (
    let digits = 1;
    column.values[0] === "f4" && value * 64 % 1 !== 0 && digits < 10;
    digits++
  ) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
