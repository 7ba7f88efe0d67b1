// A plot on a canvas: axes, a tip for the nearest mark, and dragging to zoom.
"use strict";

const MARGIN = { left: 64, right: 14, top: 8, bottom: 38 };
// How near a mark the pointer must be, in pixels.
const REACH = 14;

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// The least and the greatest, set apart by `pad` of their distance.
function extent(values, pad = 0.05) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  if (low > high) return [0, 1];
  const gap = (high - low) * pad || (low === high ? Math.abs(low) * 0.1 || 1 : 0);
  return [low - gap, high + gap];
}

function ticks({ range: [low, high], log, whole }, most) {
  const rough = Math.max((log ? Math.log10(high / low) : high - low) / most, log || whole ? 1 : 0);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((times) => times * unit >= rough);
  const first = Math.ceil((log ? Math.log10(low) : low) / step);
  const steps = Array.from({ length: most + 1 }, (_, index) => (first + index) * step);
  return steps.map((at) => (log ? 10 ** at : at)).filter((at) => at <= high);
}

function scale({ range, log }, from, to) {
  const warp = log ? Math.log : (value) => value;
  const [low, high] = range.map(warp);
  const place = (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  return Object.assign(place, { invert: (at) => low + ((at - from) / (to - from)) * (high - low) });
}

// An axis is {range, label, log, whole, format, ticks}. `draw(pen)` draws in the axes' units, and
// `describe(key)` gives {text, link} for the key of a mark.
function plot({ height = 210, left = MARGIN.left, x, y, draw, describe }) {
  const canvas = h("canvas", { role: "img", ariaLabel: `${y.label ?? "marks"} by ${x.label}` });
  canvas.style.height = `${height}px`;
  const [whole, tip] = [x.range, document.getElementById("tip")];
  let marks, X, dragged;

  function paint() {
    const [width, context] = [canvas.clientWidth, canvas.getContext("2d")];
    if (!width) return;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const box = [
      left,
      MARGIN.top,
      width - left - MARGIN.right,
      height - MARGIN.top - MARGIN.bottom,
    ];
    X = scale(x, left, left + box[2]);
    const Y = scale(y, box[1] + box[3], box[1]);
    drawAxes(context, box, x, y, X, Y);
    context.rect(...box);
    context.clip();
    marks = [];
    draw(makePen(context, X, Y, marks));
  }

  function nearest({ offsetX, offsetY }) {
    let [best, least] = [null, REACH];
    for (const [x0, x1, y0, y1, key] of marks) {
      const far = Math.hypot(
        Math.max(x0 - offsetX, offsetX - x1, 0),
        Math.max(y0 - offsetY, offsetY - y1, 0),
      );
      if (far <= least) [best, least] = [key, far];
    }
    return best === null ? null : describe(best);
  }

  function zoom(range) {
    x.range = range;
    paint();
  }

  canvas.onpointerdown = (event) => (dragged = event.offsetX);
  canvas.onpointerleave = () => ([tip.hidden, dragged] = [true, null]);
  canvas.ondblclick = () => zoom(whole);
  canvas.onpointermove = (event) => {
    const found = nearest(event);
    tip.hidden = !found;
    canvas.style.cursor = found?.link ? "pointer" : "crosshair";
    fill(tip, found?.text);
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 14}px`;
  };
  canvas.onpointerup = (event) => {
    const ends = [dragged ?? event.offsetX, event.offsetX].sort((a, b) => a - b);
    tip.hidden = true;
    if (ends[1] - ends[0] > 6) return zoom(ends.map(X.invert));
    const link = nearest(event)?.link;
    if (link) location.hash = link;
  };
  new ResizeObserver(paint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
  return canvas;
}

function drawAxes(context, [left, top, width, height], x, y, X, Y) {
  const [line, faint] = [colour("line"), colour("faint")];
  const write = (text, at, align, baseline) => {
    Object.assign(context, { fillStyle: faint, textAlign: align, textBaseline: baseline });
    context.fillText(plain(text), ...at);
  };
  context.font = "11px system-ui, sans-serif";
  for (const tick of y.ticks ?? ticks(y, Math.ceil(height / 36))) {
    context.fillStyle = line;
    context.fillRect(left, Math.round(Y(tick)), width, 1);
    write((y.format ?? figure)(tick), [left - 8, Y(tick)], "right", "middle");
  }
  for (const tick of ticks(x, Math.ceil(width / (x.spacing ?? 90)))) {
    context.fillStyle = line;
    context.fillRect(Math.round(X(tick)), top + height, 1, 4);
    write((x.format ?? figure)(tick), [X(tick), top + height + 7], "center", "top");
  }
  write(x.label, [left + width / 2, top + height + MARGIN.bottom], "center", "bottom");
}

// Marks that fall on the same pixels are drawn once, which keeps 100,000 of them quick.
function makePen(context, X, Y, marks) {
  const right = context.canvas.clientWidth;
  let drawn;
  const isNew = (x0, x1, y0, y1, key) => {
    const pixel = ((x0 | 0) * 4096 + (x1 | 0)) * 4096 + (y0 | 0);
    if (x1 < 0 || x0 > right || drawn.has(pixel)) return false;
    if (key != null) marks.push([x0, x1, y0, y1, key]);
    return drawn.add(pixel);
  };
  const trace = (points) => {
    context.beginPath();
    for (const [x, y] of points) context.lineTo(X(x), Y(y));
  };
  return {
    ink(name, alpha = 1) {
      context.fillStyle = context.strokeStyle = colour(name) || name;
      context.globalAlpha = alpha;
      drawn = new Set();
    },
    dot(x, y, radius, key) {
      [x, y] = [X(x), Y(y)];
      if (!isNew(x, x, y, y, key)) return;
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    },
    box(x0, x1, y0, y1, key) {
      [x0, x1, y0, y1] = [X(x0), X(x1), Y(y1), Y(y0)].map(Math.round);
      if (isNew(x0, x1, y0, y1, key)) context.fillRect(x0, y0, Math.max(x1 - x0, 2), y1 - y0);
    },
    line(points) {
      trace(points);
      context.lineWidth = 1.5;
      context.stroke();
    },
    area(points) {
      trace(points);
      context.fill();
    },
  };
}
