// Numbers, times and verdicts, in words.
"use strict";

const count = (number) => number.toLocaleString("en");

const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function figure(number, digits = 6) {
  if (typeof number !== "number") return "–";
  const rounded = Number(number.toPrecision(digits));
  const usual = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e9);
  return usual ? String(rounded) : rounded.toExponential();
}

function seconds(time) {
  if (time > 0 && time < 1e-3) return `${figure(time * 1e6, 3)} µs`;
  return time > 0 && time < 1 ? `${figure(time * 1e3, 3)} ms` : `${figure(time, 4)} s`;
}

function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${figure(size / 1024 ** power, power ? 3 : 4)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

const utc = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

const yesNo = (value) => (value == null ? "–" : value ? "yes" : "no");

const shortId = (run) => run.run_id.slice(0, 10);

function verdict({ running, outcome, blame }) {
  if (running) return h("span.other", "running");
  return h(outcome === "completed" ? "span.good" : "span.bad", outcome, blame && ` (${blame})`);
}
