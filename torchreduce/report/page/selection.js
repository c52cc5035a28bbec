// The selected rows: finding them by id, what sets them apart, and taking their ids away.
import { arrayAt, columns, count, data, element, valuesOf } from "./data.js";
import { colourBy } from "./legend.js";
import { change, onChange, say, state } from "./state.js";

const MOST_CONTRASTS = 12;
const panel = document.getElementById("selection"),
  idBox = panel.querySelector("textarea");
const search = document.getElementById("search");

function contrastOfNumbers(column, isSelected) {
  const values = arrayAt(column.values),
    rows = column.rows && arrayAt(column.rows);
  const origin = rows ? 0 : values.find(Number.isFinite); // so that an offset costs no digits
  let inside = state.selected.length,
    outside = count - inside,
    sum = 0,
    otherSum = 0,
    squares = 0;
  for (let i = 0; i < values.length; i++) {
    const value = values[i] - origin, isIn = isSelected[rows ? rows[i] : i];
    if (Number.isFinite(value)) {
      if (isIn) sum += value;
      else otherSum += value;
      squares += value * value;
    } else if (isIn) inside--;
    else outside--;
  }
  const known = inside + outside,
    deviation = Math.sqrt(squares / known - ((sum + otherSum) / known) ** 2);
  const means = [sum / inside, otherSum / outside];
  const texts = means.map((mean) => String(Number((mean + origin).toPrecision(4))));
  return {
    column,
    name: column.name,
    texts,
    gap: (means[0] - means[1]) / deviation,
  };
}

function contrastsOfClasses(column, isSelected) {
  const tallies = [0, 1].map(() => new Int32Array(column.levels.length)),
    sizes = [state.selected.length, count - state.selected.length];
  valuesOf(column).forEach((code, row) => code >= 0 && tallies[1 - isSelected[row]][code]++);
  return column.levels.flatMap((level, code) => {
    const shares = tallies.map((tally, side) => tally[code] / sizes[side]),
      share = (tallies[0][code] + tallies[1][code]) / count;
    const gap = (shares[0] - shares[1]) / Math.sqrt(share * (1 - share));
    return gap > 0
      ? [{
        column,
        name: `${column.name}: ${level}`,
        texts: shares.map((part) => `${Math.round(100 * part)}%`),
        gap,
      }]
      : [];
  });
}

function showSelection() {
  const size = state.selected.length, isSelected = new Uint8Array(count);
  [panel.hidden, idBox.hidden] = [!size, true];
  panel.firstElementChild.textContent = `${size.toLocaleString("en")} selected`;
  say(
    size
      ? `${panel.firstElementChild.textContent}. Their ids and what sets them apart are below the map.`
      : "",
  );
  if (!size) return;
  for (const row of state.selected) isSelected[row] = 1;
  const contrasts = columns
    .flatMap((column) =>
      (column.levels ? contrastsOfClasses : contrastOfNumbers)(
        column,
        isSelected,
      )
    )
    .filter(({ gap }) => Number.isFinite(gap))
    .sort((a, b) => Math.abs(b.gap) - Math.abs(a.gap));
  panel.querySelector("table").hidden = !contrasts.length;
  panel.querySelector("tbody").replaceChildren(
    ...contrasts.slice(0, MOST_CONTRASTS).map(
      ({ column, name, texts, gap }) => {
        const cells = [
          element("button", { onclick: () => colourBy(column) }, name),
          ...texts,
          gap.toFixed(2),
        ];
        return element(
          "tr",
          {},
          ...cells.map((cell) => element("td", {}, cell)),
        );
      },
    ),
  );
}

// One id a line, as the run's CSV files have it, so that no spreadsheet runs it.
function selectedIds(needsQuotes) {
  const quoted = (
    id,
  ) => (needsQuotes.test(id) ? `"${id.replaceAll('"', '""')}"` : id);
  return Array.from(
    state.selected,
    (row) => quoted(data.escapedIds[row] ?? data.ids[row]),
  ).join("\n");
}

onChange(["selected"], showSelection);
document.getElementById("clear").onclick = () => change({ selected: [] });
document.getElementById("copy").onclick = async () => {
  Object.assign(idBox, { value: selectedIds(/["\t\r\n]/), hidden: false })
    .select();
  try {
    await navigator.clipboard.writeText(idBox.value);
    say("The ids are copied.");
  } catch {
    say(
      "The browser would not copy the ids. Copy them from the box below the map.",
    );
  }
};
document.getElementById("download").onclick = () => {
  const href = URL.createObjectURL(
    new Blob([`id\n${selectedIds(/[",;\t\r\n]/)}\n`], { type: "text/csv" }),
  );
  element("a", { href, download: "selection.csv" }).click();
  URL.revokeObjectURL(href);
};
search.addEventListener("input", () => {
  const text = search.value.trim(),
    lower = text.toLowerCase(),
    rows = text ? [...data.ids.keys()] : [];
  const exact = rows.filter((row) => data.ids[row] === text);
  change({
    selected: exact.length ? exact : rows.filter((row) => data.ids[row].toLowerCase().includes(lower)),
  });
  if (text && !exact.length && data.total > count) {
    say(
      `The sample on the page has no id "${text}". ${state.selected.length} ids hold that text.`,
    );
  } else if (text && !state.selected.length) say(`No id holds "${text}".`);
});
