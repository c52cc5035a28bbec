// Builds the maps and joins the remaining controls to them.
import { data } from "./data.js";
import { followKeys, followPointer } from "./gestures.js";
import { colourBy } from "./legend.js";
import { change, onChange, state } from "./state.js";
import { View } from "./view.js";

const views = [...document.querySelectorAll(".view")].map((frame, place) =>
  new View(frame, data.maps[place])
);
views.forEach(followPointer);
views.forEach(followKeys);

const axisMenus = ["across", "up"].map((id) => document.getElementById(id));
const axisCount = Math.max(...data.maps.map((map) => map.axes.length));
const axisNames = views.length === 1
  ? data.maps[0].names
  : Array.from({ length: axisCount }, (_, axis) => `axis ${axis + 1}`);
document.getElementById("axes").hidden = axisCount === 2;
for (const menu of axisMenus) {
  menu.append(...axisNames.map((name, axis) => new Option(name, axis)));
  menu.addEventListener(
    "change",
    () => change({ axes: axisMenus.map(({ value }) => Number(value)) }),
  );
}
onChange(
  ["axes"],
  () => axisMenus.forEach((menu, place) => (menu.value = state.axes[place])),
);

for (const tool of ["lasso", "move"]) {
  const button = document.getElementById(tool);
  button.onclick = () => change({ tool: state.tool === tool ? null : tool });
  onChange(["tool"], () => (button.ariaPressed = state.tool === tool));
}
onChange(
  ["tool"],
  () =>
    document.querySelector(".maps").classList.toggle(
      "held",
      Boolean(state.tool),
    ),
);
document.getElementById("closer").onclick = () => views.forEach((view) => view.magnify(1.5));
document.getElementById("farther").onclick = () => views.forEach((view) => view.magnify(1 / 1.5));
document.getElementById("reset").onclick = () => views.forEach((view) => view.reset());
document.getElementById("controls").onsubmit = (event) => event.preventDefault();

change({ axes: state.axes });
colourBy(data.annotations[0] ?? null);
// After Back, a browser may put its own memory into the menus, which must go on naming what is drawn.
addEventListener(
  "pageshow",
  () => setTimeout(() => change({ column: state.column, hidden: state.hidden, axes: state.axes })),
);
