// One map: its points on one canvas, and what is pointed at on another above it.
import { paint } from "./colours.js";
import { arrayAt, count, data } from "./data.js";
import { onChange, state } from "./state.js";

const MOST_NAMED = 60, MOST_RINGED = 50, REACH = 14;
const FADED = new Uint32Array(Uint8Array.of(226, 226, 226, 255).buffer)[0];
const BENEATH = new Uint32Array(Uint8Array.of(212, 212, 212, 255).buffer)[0];

export class View {
  constructor(frame, map) {
    Object.assign(this, {
      frame,
      map,
      // Any points after the rows' own are those of an earlier map, which is drawn beneath them.
      x: new Float32Array(map.axes[0][2]),
      y: new Float32Array(map.axes[0][2]),
    });
    Object.assign(this, { corners: [], cursor: null });
    [this.canvas, this.overlay] = frame.children;
    onChange(["axes"], () => this.reset());
    onChange(["column", "hidden", "selected"], () => this.draw());
    onChange(["hovered"], () => this.mark());
    new ResizeObserver(() => this.place()).observe(frame);
  }

  reset() {
    const shown = state.axes.map((axis) => Math.min(axis, this.map.axes.length - 1));
    this.coordinates = shown.map((axis) => arrayAt(this.map.axes[axis]));
    this.spans = this.coordinates.map((values) => 2 * values.reduce((a, b) => Math.max(a, b), 0) || 1e-9);
    const [across, up] = shown.map((axis) => this.map.names[axis]);
    this.frame.nextElementSibling.lastElementChild.textContent = `${across} across, ${up} up.`;
    Object.assign(this, { zoom: 1, shiftX: 0, shiftY: 0 });
    this.place();
  }

  // Finds each row's place on the canvas, with one scale for both axes.
  place() {
    const { clientWidth: width, clientHeight: height } = this.frame,
      [across, up] = this.coordinates;
    const scale = 0.9 * this.zoom *
      Math.min(width / this.spans[0], height / this.spans[1]);
    for (let row = 0; row < this.x.length; row++) {
      this.x[row] = width / 2 + this.shiftX + scale * across[row];
      this.y[row] = height / 2 + this.shiftY - scale * up[row];
    }
    this.draw();
  }

  pan(right, down) {
    this.shiftX += right;
    this.shiftY += down;
    this.place();
  }

  magnify(
    factor,
    x = this.frame.clientWidth / 2,
    y = this.frame.clientHeight / 2,
  ) {
    factor = Math.max(0.5 / this.zoom, Math.min(factor, 1e5 / this.zoom));
    this.zoom *= factor;
    const [right, down] = [
      x - this.frame.clientWidth / 2 - this.shiftX,
      y - this.frame.clientHeight / 2 - this.shiftY,
    ];
    this.pan(right * (1 - factor), down * (1 - factor));
  }

  nearest(x, y, reach = REACH) {
    let best = -1, least = reach ** 2;
    for (const row of paint.order) {
      const square = (this.x[row] - x) ** 2 + (this.y[row] - y) ** 2;
      if (square <= least) [best, least] = [row, square];
    }
    return best;
  }

  // The rows inside the lasso. It is filled on a canvas, so that its corners cost nothing for each row.
  enclosed() {
    const { clientWidth: width, clientHeight: height } = this.frame;
    const pen = new OffscreenCanvas(width, height).getContext("2d", {
      willReadFrequently: true,
    });
    this.trace(pen);
    pen.fill();
    const mask = pen.getImageData(0, 0, width, height).data;
    const isInside = (x, y) =>
      x >= 0 && x < width && y >= 0 &&
      mask[4 * (Math.floor(y) * width + Math.floor(x)) + 3] > 127;
    return paint.order.filter((row) => isInside(this.x[row], this.y[row]))
      .sort();
  }

  trace(pen) {
    pen.beginPath();
    for (const corner of this.corners) pen.lineTo(...corner);
  }

  draw() {
    cancelAnimationFrame(this.request);
    this.request = requestAnimationFrame(() => {
      this.paintPoints();
      this.mark();
      this.frame.dataset.zoom = this.zoom;
    });
  }

  // Writes the pixels itself, which for many points is far quicker than the canvas's own shapes.
  paintPoints() {
    const ratio = devicePixelRatio,
      width = Math.round(this.frame.clientWidth * ratio);
    const height = Math.round(this.frame.clientHeight * ratio);
    if (!width || !height) return;
    const image = new ImageData(width, height),
      pixels = new Uint32Array(image.data.buffer);
    const radius = ratio *
      Math.max(
        0.8,
        Math.min(
          4.5,
          0.22 * this.frame.clientHeight * Math.sqrt(this.zoom / this.x.length),
        ),
      );
    const stamp = (row, pixel) => {
      const x = this.x[row] * ratio, y = this.y[row] * ratio;
      for (
        let line = Math.max(0, Math.ceil(y - radius));
        line <= y + radius && line < height;
        line++
      ) {
        const half = Math.sqrt(radius ** 2 - (line - y) ** 2),
          end = Math.min(width - 1, x + half);
        for (let at = Math.max(0, Math.ceil(x - half)); at <= end; at++) {
          pixels[line * width + at] = pixel;
        }
      }
    };
    const fades = state.selected.length > MOST_RINGED,
      isSelected = new Uint8Array(count);
    for (const row of state.selected) isSelected[row] = 1;
    for (let point = count; point < this.x.length; point++) stamp(point, BENEATH);
    for (const row of paint.order) {
      stamp(row, fades ? FADED : paint.pixels[row]);
    }
    for (const row of paint.order) {
      if (isSelected[row]) stamp(row, paint.pixels[row]);
    }
    Object.assign(this.canvas, { width, height }).getContext("2d").putImageData(
      image,
      0,
      0,
    );
    const isInView = (row) =>
      this.x[row] >= 0 && this.y[row] >= 0 && this.x[row] * ratio < width &&
      this.y[row] * ratio < height;
    const inView = data.maps.length === 1 ? paint.order.filter(isInView) : [];
    this.named = inView.length <= MOST_NAMED ? inView : [];
  }

  mark() {
    const { width, height } = this.canvas,
      pen = Object.assign(this.overlay, { width, height }).getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.writeIds(pen);
    pen.lineWidth = 2;
    for (
      const row of [
        ...(state.selected.length <= MOST_RINGED ? state.selected : []),
        state.hovered,
      ]
    ) {
      pen.beginPath();
      if (row >= 0) {
        pen.arc(
          this.x[row],
          this.y[row],
          row === state.hovered ? 10 : 7,
          0,
          2 * Math.PI,
        );
      }
      pen.stroke();
    }
    pen.lineWidth = 1;
    this.trace(pen);
    if (this.cursor) pen.lineTo(...this.cursor);
    pen.stroke();
    if (this.cursor) {
      pen.strokeRect(this.cursor[0] - 3, this.cursor[1] - 3, 6, 6);
    }
  }

  // An id that would cover another waits for a closer look.
  writeIds(pen) {
    const taken = [];
    pen.font = "12px system-ui, sans-serif";
    for (const row of this.named ?? []) {
      const length = pen.measureText(data.ids[row]).width,
        left = Math.min(this.x[row] + 6, this.frame.clientWidth - length);
      const isFree = (y) => !taken.some(([a, b, c]) => left < b && a < left + length && Math.abs(y - c) < 12);
      const y = [this.y[row] - 5, this.y[row] + 13].find(isFree);
      if (y === undefined) continue;
      taken.push([left, left + length, y]);
      pen.fillText(data.ids[row], left, y);
    }
  }
}
