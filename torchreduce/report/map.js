"use strict";
// The interactive maps. Users' text reaches the page only through textContent and fillText.
const data = JSON.parse(document.getElementById("points").textContent);
const count = data.ids.length;
const chooser = document.getElementById("colour");
const tip = document.getElementById("tip");
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const MISSING = 255;
let colours;

function bytes(text) {
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

function codesOf(column) {
  column.decoded ??= column.wide ? new Int32Array(bytes(column.codes).buffer) : bytes(column.codes);
  return column.decoded;
}

function shade(share) {
  const step = Math.min(3, Math.floor(4 * share)), part = 4 * share - step;
  return `rgb(${VIRIDIS[step].map((low, i) => Math.round(low + part * (VIRIDIS[step + 1][i] - low)))})`;
}

function isMissing(column, code) {
  return code === (column.wide ? -1 : MISSING);
}

function colourOf(column, code) {
  if (isMissing(column, code)) return data.blank;
  if (!column.levels) return shade(code / 254);
  return code < data.palette.length ? data.palette[code] : `hsl(${(code * 137.5) % 360} 60% ${25 + 15 * (code % 4)}%)`;
}

function valueOf(column, code) {
  if (isMissing(column, code)) return "missing";
  if (column.levels) return column.levels[code];
  const [low, high] = column.range;
  return `about ${Number((low + ((high - low) * code) / 254).toPrecision(3))}`;
}

function recolour() {
  const column = data.columns[chooser.value], legend = document.getElementById("legend"), known = new Map();
  colours = column
    ? Array.from(codesOf(column), (code) => known.get(code) ?? known.set(code, colourOf(column, code)).get(code))
    : Array(count).fill(data.palette[0]);
  const keys = !column ? [] : column.levels ? [...column.levels.keys()].slice(0, 50) : [0, 64, 127, 191, 254];
  legend.replaceChildren(...keys.map((code) => {
    const entry = document.createElement("span"), swatch = document.createElement("i");
    swatch.style.background = colourOf(column, code);
    entry.append(swatch, valueOf(column, code));
    return entry;
  }));
  views.forEach((view) => view.draw());
}

function showImage(row) {
  const { sheets, side, width, height } = data.images, canvas = tip.lastElementChild;
  const place = row % side ** 2, sheet = new Image();
  canvas.row = row;
  sheet.onload = () => {
    if (canvas.row !== row) return;
    Object.assign(canvas, { width, height, hidden: false });
    const left = (place % side) * width, top = Math.floor(place / side) * height;
    canvas.getContext("2d").drawImage(sheet, left, top, width, height, 0, 0, width, height);
  };
  sheet.src = `data:image/png;base64,${sheets[Math.floor(row / side ** 2)]}`;
}

function showTip(row, event) {
  tip.hidden = row < 0;
  if (row < 0) return;
  const columns = new Set([data.labelled && data.columns[0], data.columns[chooser.value]].filter(Boolean));
  const lines = [...columns].map((column) => `${column.name}: ${valueOf(column, codesOf(column)[row])}`);
  tip.firstElementChild.textContent = [`id: ${data.ids[row]}`, ...lines].join("\n");
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  if (data.images) showImage(row);
}

class View {
  constructor(canvas, packed) {
    this.canvas = canvas;
    this.points = new Float32Array(bytes(packed).buffer);
    this.reset();
    canvas.addEventListener("wheel", (event) => this.magnify(event), { passive: false });
    canvas.addEventListener("pointermove", (event) => this.point(event));
    canvas.addEventListener("pointerleave", () => showTip(-1));
    canvas.addEventListener("dblclick", () => { this.reset(); this.draw(); });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  reset() {
    Object.assign(this, { zoom: 1, shiftX: 0, shiftY: 0 });
  }

  // Calls visit(row, x, y) with each point's place on the canvas.
  each(visit) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const scale = 0.92 * this.zoom * Math.min(width, height), x = width / 2 + this.shiftX, y = height / 2 + this.shiftY;
    for (let row = 0; row < count; row++) visit(row, x + scale * this.points[2 * row], y - scale * this.points[2 * row + 1]);
  }

  draw() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => {
      const { canvas } = this, pen = canvas.getContext("2d");
      canvas.width = canvas.clientWidth * devicePixelRatio;
      canvas.height = canvas.clientHeight * devicePixelRatio;
      pen.scale(devicePixelRatio, devicePixelRatio);
      const size = Math.max(1.2, Math.min(8, (0.35 * canvas.clientHeight * Math.sqrt(this.zoom)) / Math.sqrt(count)));
      const named = count <= 60 * this.zoom ** 2 && views.length === 1;
      pen.font = "12px system-ui, sans-serif";
      this.each((row, x, y) => {
        if (x < 0 || y < 0 || x > canvas.clientWidth || y > canvas.clientHeight) return;
        pen.fillStyle = colours[row];
        pen.fillRect(x - size / 2, y - size / 2, size, size);
        pen.fillStyle = named ? "#333" : colours[row];
        if (named) pen.fillText(data.ids[row], x + size, y - size / 2);
      });
      canvas.dataset.zoom = this.zoom;
    });
  }

  magnify(event) {
    event.preventDefault();
    const factor = Math.max(0.5 / this.zoom, Math.exp(-event.deltaY / 400));
    const x = event.offsetX - this.canvas.clientWidth / 2, y = event.offsetY - this.canvas.clientHeight / 2;
    this.shiftX = x + (this.shiftX - x) * factor;
    this.shiftY = y + (this.shiftY - y) * factor;
    this.zoom *= factor;
    this.draw();
  }

  point(event) {
    let nearest = -1, least = 12 ** 2;
    if (event.buttons) {
      this.shiftX += event.movementX;
      this.shiftY += event.movementY;
      this.draw();
    } else {
      this.each((row, x, y) => {
        const square = (x - event.offsetX) ** 2 + (y - event.offsetY) ** 2;
        if (square < least) [nearest, least] = [row, square];
      });
    }
    showTip(nearest, event);
  }
}

const views = [...document.querySelectorAll(".maps canvas")].map((canvas, i) => new View(canvas, data.maps[i]));
chooser.append(...data.columns.map((column, i) => new Option(column.name, i)), new Option("nothing", -1));
chooser.addEventListener("change", recolour);
recolour();
