// The mouse, touch and the keyboard on one map. A plain wheel or swipe is left to scroll the page.
import { change, state } from "./state.js";
import { hideTip, showTip } from "./tooltip.js";

const ARROWS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
const ZOOMS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };
const KEY_STEP = 12, LEAST_DRAG = 5;

function closeLasso(view) {
  const selected = view.enclosed();
  view.corners = [];
  change({ selected });
}

export function followPointer(view) {
  const { frame } = view;
  let drag = null;
  const placeOf = (event) => {
    const { left, top } = frame.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  frame.addEventListener("pointerdown", (event) => {
    if (!event.isPrimary || event.button) return;
    drag = {
      from: placeOf(event),
      hasMoved: false,
      isLasso: state.tool === "lasso" || event.shiftKey,
    };
    Object.assign(view, {
      cursor: null,
      corners: drag.isLasso ? [drag.from] : [],
    });
    frame.setPointerCapture(event.pointerId);
  });
  frame.addEventListener("pointermove", (event) => {
    if (!event.isPrimary) return;
    const [x, y] = placeOf(event);
    if (!drag) return showTip(view, view.nearest(x, y));
    drag.hasMoved ||= Math.hypot(x - drag.from[0], y - drag.from[1]) >= LEAST_DRAG;
    if (!drag.hasMoved) return;
    hideTip();
    if (drag.isLasso) {
      view.corners.push([x, y]);
      view.mark();
    } else if (event.pointerType !== "touch" || state.tool) {
      view.pan(x - drag.from[0], y - drag.from[1]);
      drag.from = [x, y];
    }
  });
  frame.addEventListener("pointerup", (event) => {
    if (!drag || !event.isPrimary) return;
    if (!drag.hasMoved) {
      const row = view.nearest(
        ...placeOf(event),
        event.pointerType === "touch" ? 24 : undefined,
      );
      view.corners = [];
      if (row >= 0) change({ selected: [row] });
      showTip(view, row);
    } else if (drag.isLasso) closeLasso(view);
    drag = null;
  });
  frame.addEventListener("pointercancel", () => {
    [drag, view.corners] = [null, []];
    view.mark();
  });
  frame.addEventListener(
    "pointerleave",
    (event) => event.pointerType === "touch" || hideTip(),
  );
  frame.addEventListener("dblclick", () => (hideTip(), view.reset()));
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    hideTip();
    view.magnify(
      Math.exp(-Math.max(-100, Math.min(100, event.deltaY)) / 200),
      ...placeOf(event),
    );
  }, { passive: false });
}

function moveCursor(view, [right, down], step) {
  const sides = [view.frame.clientWidth, view.frame.clientHeight];
  const wanted = [view.cursor[0] + right * step, view.cursor[1] + down * step];
  view.cursor = wanted.map((at, axis) => Math.max(0, Math.min(sides[axis], at)));
  if (!view.corners.length) {
    view.pan(view.cursor[0] - wanted[0], view.cursor[1] - wanted[1]);
  }
}

export function followKeys(view) {
  const { frame } = view;
  frame.addEventListener("keydown", (event) => {
    const { key } = event;
    if (
      event.ctrlKey || event.metaKey || event.altKey ||
      !(key in ARROWS || key in ZOOMS ||
        [" ", "0", "Enter", "Escape"].includes(key))
    ) return;
    event.preventDefault();
    view.cursor ??= [frame.clientWidth / 2, frame.clientHeight / 2];
    if (key in ARROWS) {
      moveCursor(view, ARROWS[key], KEY_STEP * (event.shiftKey ? 5 : 1));
    } else if (key in ZOOMS) view.magnify(ZOOMS[key], ...view.cursor);
    else if (key === "0") view.reset();
    else if (key === " ") view.corners.push(view.cursor);
    else if (key === "Enter" && view.corners.length > 1) {
      view.corners.push(view.cursor);
      closeLasso(view);
    } else {
      view.corners = [];
      change({
        selected: key === "Enter" ? [view.nearest(...view.cursor, Infinity)].filter((row) => row >= 0) : [],
      });
    }
    showTip(
      view,
      key === "Escape" ? -1 : view.nearest(...view.cursor, Infinity),
    );
    view.mark();
  });
  frame.addEventListener("blur", () => {
    Object.assign(view, { cursor: null, corners: [] });
    hideTip();
    view.mark();
  });
}
