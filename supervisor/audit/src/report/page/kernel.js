// Draws a kernel run's figures. Their numbers come ready from the supervisor.
"use strict";

// From the least value to the greatest, evenly lighter.
const HEAT = [
  [22, 30, 84],
  [37, 99, 170],
  [52, 168, 160],
  [190, 220, 110],
  [255, 250, 200],
];

function heatColour(share) {
  const at = Math.min(Math.max(share || 0, 0), 1) * (HEAT.length - 1);
  const [from, to] = [HEAT[Math.floor(at)], HEAT[Math.ceil(at)]];
  return `rgb(${from.map((value, channel) => value + (to[channel] - value) * (at % 1)).join(" ")})`;
}

// A forecast is shown with as much of its history as it is long, unless `whole` is set.
function bands({ across, fitted, predicted }, whole) {
  const [first, last] = extent(
    predicted.map(({ x }) => x),
    0,
  );
  const near = fitted.filter(([x]) => whole || Math.max(first - x, x - last) <= last - first);
  // A band that ran past a fitted row would claim a doubt that the fit does not have.
  const apart = fitted.some(([x]) => first < x && x < last);
  const draw = (pen) => {
    const edge = (name) => predicted.map((point) => [point.x, point[name]]);
    pen.ink("faint", 0.8);
    for (const [x, y] of near) pen.dot(x, y, 2);
    pen.ink("main", apart ? 0.6 : 0.2);
    if (!apart) pen.area([...edge("lower"), ...edge("upper").reverse()]);
    else
      for (const { x, lower, upper } of predicted)
        pen.line([
          [x, lower],
          [x, upper],
        ]);
    pen.ink("main");
    if (!apart) pen.line(edge("mean"));
    else for (const { x, mean } of predicted) pen.dot(x, mean, 3);
    pen.ink("other");
    for (const point of predicted) pen.dot(point.x, point.truth, 2.2, point);
  };
  const describe = ({ truth, mean, lower, upper }) => ({
    text: `true ${figure(truth, 4)}, predicted ${figure(mean, 4)} (${figure(lower, 4)} to ${figure(upper, 4)})`,
  });
  const xs = [...near.map(([x]) => x), first, last];
  const ys = [
    ...near.map(([, y]) => y),
    ...predicted.flatMap(({ lower, upper, truth }) => [lower, upper, truth]),
  ];
  const [x, y] = [
    { range: extent(xs, 0.02), label: across },
    { range: extent(ys), label: "target" },
  ];
  return plot({ height: 290, x, y, draw, describe });
}

function prediction(episode) {
  const { fitted, predicted } = episode;
  const names = { main: "mean and 95% band", other: "held-out target" };
  if (fitted.length > 0) names.faint = "fitted target";
  const inside = predicted.filter(({ lower, upper, truth }) => lower <= truth && truth <= upper);
  const drawing = h("div", bands(episode, false));
  const whole = h("input", {
    type: "checkbox",
    onchange: () => fill(drawing, bands(episode, whole.checked)),
  });
  return h(
    "div",
    legend(names),
    drawing,
    h(
      ".tools.faint",
      `${inside.length} of these ${predicted.length} targets lie in the band.`,
      fitted.length > 0 && h("label", whole, " all fitted rows"),
    ),
  );
}

function heatMap({ caption, rows }) {
  const [low, high] = extent(rows.flat(), 0);
  const size = rows.length;
  const cell = (pen, share, ...box) => {
    pen.ink(heatColour(share));
    pen.box(...box);
  };
  const draw = (pen) =>
    rows.forEach((row, i) =>
      row.forEach((value, j) =>
        cell(pen, (value - low) / (high - low), j, j + 1, i + 1, i, [i, j]),
      ),
    );
  const map = plot({
    height: 320,
    x: { range: [0, size], whole: true, label: "row" },
    y: {
      range: [size, 0],
      ticks: ticks({ range: [0, size], whole: true }, 5),
      label: "the kernel's value",
    },
    draw,
    describe: ([i, j]) => ({ text: `k(${i}, ${j}) = ${figure(rows[i][j], 4)}` }),
  });
  const shares = Array.from({ length: 100 }, (_, index) => index / 100);
  const at = (share) => low + share * (high - low);
  const key = plot({
    height: 58,
    x: { range: [low, high], label: "" },
    y: { range: [0, 1], ticks: [] },
    draw: (pen) => shares.forEach((share) => cell(pen, share, at(share), at(share + 0.01), 0, 1)),
  });
  return card("Kernel matrix", caption, h(".square", map, key));
}

function againstBaseline({ baseline, measure, episodes }) {
  const row = (index) => episodes.length - 1 - index;
  const draw = (pen) =>
    episodes.forEach((episode, index) => {
      const { ours, theirs, failure } = episode;
      pen.ink("faint");
      if (theirs !== null)
        pen.line([
          [theirs, row(index)],
          [ours, row(index)],
        ]);
      pen.ink("other");
      if (theirs !== null) pen.dot(theirs, row(index), 4, episode);
      pen.ink(failure ? "bad" : "main");
      pen.dot(ours, row(index), 4, episode);
    });
  const describe = ({ name, ours, theirs, failure }) => ({
    text: `${name}: ${figure(ours, 4)}, baseline ${figure(theirs, 4)}${failure ? `; failed: ${failure}` : ""}`,
  });
  const x = {
    range: extent(episodes.flatMap(({ ours, theirs }) => [ours, theirs ?? ours])),
    label: measure,
  };
  const format = (at) => episodes[row(at)].name.slice(-30);
  const y = {
    range: [-0.7, episodes.length - 0.3],
    ticks: episodes.map((_, index) => index),
    format,
    label: "episode",
  };
  const wins = episodes.filter(({ ours, theirs }) => ours < theirs).length;
  return card(
    "Each episode against the baseline",
    baseline ? `better in ${wins} of ${episodes.length}` : "no baseline was scored with this run",
    legend({
      main: "this kernel",
      ...(baseline && { other: baseline }),
      ...(episodes.some(({ failure }) => failure) && { bad: "failed, at the penalty" }),
    }),
    plot({ height: 60 + 18 * episodes.length, left: 210, x, y, draw, describe }),
  );
}

function kernel({ checks, predictions, matrix, comparison }) {
  const names = predictions.map(({ name }) => name);
  const check = ({ name, passed, detail }) => [
    name,
    h(passed ? "span.good" : "b.bad", passed ? "passed" : "failed"),
    h("pre", detail),
  ];
  return h(
    ".stack",
    h(
      ".columns",
      names.length > 0 &&
        card(
          "Predictions",
          names.length === 1 && names[0],
          chooser("episode", names, (index) => prediction(predictions[index])),
        ),
      matrix && heatMap(matrix),
    ),
    comparison && againstBaseline(comparison),
    card("Verification", null, table(null, checks.map(check))),
  );
}
