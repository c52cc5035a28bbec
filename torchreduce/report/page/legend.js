// Choosing what to colour by, and the legend, in which classes can be hidden.
import { limitsOf } from "./colours.js";
import { columns, data, element, textOf, valuesOf } from "./data.js";
import { change, onChange, say, state } from "./state.js";

const MOST_KEYS = 60, MOST_LISTED = 30;
const chooser = document.getElementById("colour"),
  finder = document.getElementById("feature");
const legend = document.getElementById("legend");

export function colourBy(column) {
  change({ column, hidden: new Set() });
}

function swatch(background, className = "") {
  const made = element("i", { className });
  made.style.background = background;
  return made;
}

function classKeys(column) {
  const codes = [
    ...column.levels.keys(),
    ...(valuesOf(column).includes(-1) ? [-1] : []),
  ];
  const keys = codes.slice(0, MOST_KEYS).map((code) => {
    const name = textOf(column, code),
      key = element(
        "button",
        { className: "key" },
        swatch(column.colours[code] ?? data.blank),
        name,
      );
    const only = element("button", {
      className: "only",
      ariaLabel: `Show only ${name}`,
    }, "only");
    key.dataset.code = code;
    key.onclick = () =>
      change({
        hidden: new Set(
          codes.filter((other) => state.hidden.has(other) !== (other === code)),
        ),
      });
    only.onclick = () => change({ hidden: new Set(codes.filter((other) => other !== code)) });
    return element("span", {}, key, only);
  });
  const all = element("button", {
    id: "all",
    onclick: () => change({ hidden: new Set() }),
  }, "Show all");
  return [
    ...keys,
    codes.length > MOST_KEYS ? `and ${codes.length - MOST_KEYS} more classes ` : "",
    all,
  ];
}

function scaleKeys(column) {
  const [low, high, least, greatest] = limitsOf(column),
    bar = swatch(`linear-gradient(to right, ${data.shades})`, "bar");
  const end = (
    value,
    sign,
    isClipped,
  ) => (isClipped ? `${sign} ${Number(value.toPrecision(4))}` : textOf(column, value));
  const missing = valuesOf(column).some(Number.isNaN)
    ? [element("span", {}, swatch(data.blank), "missing")]
    : [];
  return [
    element(
      "span",
      {},
      end(low, "≤", least < low),
      bar,
      end(high, "≥", greatest > high),
    ),
    ...missing,
  ];
}

onChange(["column"], () => {
  const { column } = state, place = String(columns.indexOf(column));
  if (![...chooser.options].some((option) => option.value === place)) {
    chooser.add(new Option(column.name, place), chooser.length - 1);
  }
  chooser.value = place;
  legend.replaceChildren(
    ...(!column ? [] : column.levels ? classKeys(column) : scaleKeys(column)),
  );
});
onChange(["hidden"], () => {
  for (const key of legend.querySelectorAll(".key")) {
    key.ariaPressed = !state.hidden.has(Number(key.dataset.code));
  }
});

const listed = data.features.length <= MOST_LISTED ? columns : data.annotations;
chooser.append(
  ...listed.map((column, place) => new Option(column.name, place)),
  new Option("nothing", -1),
);
chooser.addEventListener(
  "change",
  () => colourBy(columns[chooser.value] ?? null),
);

// The very name first, then the same in another case, then those that hold it.
function featuresLike(text) {
  const lower = text.toLowerCase(),
    rank = (
      { name },
    ) => (name === text ? 0 : name.toLowerCase() === lower ? 1 : 2);
  return data.features.filter(({ name }) => name.toLowerCase().includes(lower))
    .sort((a, b) => rank(a) - rank(b));
}

finder?.addEventListener("input", () => {
  const text = finder.value.trim(), found = featuresLike(text);
  finder.list.replaceChildren(
    ...found.slice(0, 50).map(({ name }) => new Option(name)),
  );
  say(
    found.length ? "" : `The page holds no feature with "${text}" in its name.`,
  );
  if (
    text &&
    (found.length === 1 || found[0]?.name.toLowerCase() === text.toLowerCase())
  ) colourBy(found[0]);
});
