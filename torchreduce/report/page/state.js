// What all the maps share. Each part of the page listens for the changes that concern it.
export const state = {
  column: null, // that colours the points
  hidden: new Set(), // the codes of its classes that are not drawn
  axes: [0, 1],
  selected: [], // rows
  hovered: -1,
  tool: null, // "lasso" or "move"
};
const listeners = [];

export function onChange(names, listener) {
  listeners.push([names, listener]);
}

export function change(changes) {
  Object.assign(state, changes);
  for (const [names, listener] of listeners) {
    if (names.some((name) => name in changes)) listener();
  }
}

export function say(text) {
  document.getElementById("message").textContent = text;
}
