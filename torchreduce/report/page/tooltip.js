// The tooltip. It goes away whenever what it says, or where it points, could be out of date.
import { columns, data, textOf, valuesOf } from "./data.js";
import { change, onChange, state } from "./state.js";

const tip = document.getElementById("tip"), [words, picture] = tip.children;

function showImage(row) {
  const { sheets, side, width, height } = data.images,
    place = row % side ** 2,
    sheet = new Image();
  Object.assign(picture, { width, height, hidden: false });
  sheet.onload = () => {
    if (state.hovered !== row) return;
    const left = (place % side) * width,
      top = Math.floor(place / side) * height;
    picture.getContext("2d").drawImage(
      sheet,
      left,
      top,
      width,
      height,
      0,
      0,
      width,
      height,
    );
    picture.dataset.row = row;
  };
  sheet.src = `data:image/png;base64,${sheets[Math.floor(row / side ** 2)]}`;
}

export function hideTip() {
  tip.hidden = true;
  if (state.hovered >= 0) change({ hovered: -1 });
}

export function showTip(view, row) {
  if (row < 0) return hideTip();
  if (row !== state.hovered) {
    change({ hovered: row });
    const shown = new Set(
      [data.isLabelled && columns[0], state.column].filter(Boolean),
    );
    const lines = [...shown].map((column) => `${column.name}: ${textOf(column, valuesOf(column)[row])}`);
    words.textContent = [`id: ${data.ids[row]}`, ...lines].join("\n");
    if (data.images) showImage(row);
  }
  tip.hidden = false;
  const { left, top } = view.frame.getBoundingClientRect(),
    { clientWidth, clientHeight } = document.documentElement;
  const beside = (at, size, room) =>
    Math.max(
      0,
      Math.min(at + 14 + size <= room ? at + 14 : at - 14 - size, room - size),
    );
  tip.style.left = `${beside(left + view.x[row], tip.offsetWidth, clientWidth)}px`;
  tip.style.top = `${beside(top + view.y[row], tip.offsetHeight, clientHeight)}px`;
}

onChange(["column", "hidden", "axes"], hideTip);
addEventListener("scroll", hideTip, { passive: true });
addEventListener("resize", hideTip);
