// A run over time: its episodes, its calls, how long they took, and its memory.
"use strict";

const callLink = (call) => `#transcript/${call.index}`;

const describeCall = (call) => ({
  text: `call ${call.index}, ${seconds(call.duration)}, ${call.status}: ${call.request.slice(0, 90)}`,
  link: callLink(call),
});

// Each kind of call, by its colour. Faults come last, so that nothing covers them.
const CALL_COLOURS = {
  main: (call) => !call.failed && !call.reset,
  other: (call) => !call.failed && call.reset,
  bad: (call) => call.failed,
};

function episodesOf({ calls, seeds, record }) {
  const episodes = new Map();
  for (const call of calls) {
    const index = call.episode;
    if (!episodes.has(index)) {
      const used = record.usage.episodes[index];
      episodes.set(index, { index, seed: seeds[index], first: call, calls: 0, used });
    }
    const episode = episodes.get(index);
    episode.calls += 1;
    episode.end = call.start + call.duration;
    if (call.failed) episode.failed ??= call;
  }
  return [...episodes.values()];
}

function describeEpisode({ index, seed, calls, first, failed, used }) {
  const facts = [`episode ${index}`, `seed ${seed}`, counted(calls, "call")];
  facts.push(used && bytes(used.peak_memory_bytes), failed?.status);
  return { text: facts.filter(Boolean).join(", "), link: callLink(failed ?? first) };
}

function timeline(calls, episodes) {
  const lanes = ["faults", "calls", "episodes"];
  const draw = (pen) => {
    // Neighbours differ in shade, so that their boundary shows.
    for (const odd of [0, 1]) {
      for (const failed of [false, true]) {
        pen.ink(failed ? "bad" : "faint", odd ? 0.55 : 0.3);
        for (const episode of episodes) {
          if (episode.index % 2 !== odd || Boolean(episode.failed) !== failed) continue;
          pen.box(episode.first.start, episode.end, 1.65, 2.35, episode);
        }
      }
    }
    for (const [name, applies] of Object.entries(CALL_COLOURS)) {
      pen.ink(name, name === "other" ? 0.5 : 1);
      for (const call of calls.filter(applies)) {
        pen.box(call.start, call.start + call.duration, 0.65, 1.35, call);
        if (call.failed) pen.dot(call.start + call.duration, 0, 4.5, call);
      }
    }
  };
  const canvas = plot({
    height: 140,
    x: {
      range: extent([calls[0].start, episodes.at(-1).end], 0.01),
      label: "seconds since the evaluator started",
    },
    y: { range: [-0.5, 2.5], ticks: [0, 1, 2], format: (lane) => lanes[lane] },
    draw,
    describe: (mark) => (mark.first ? describeEpisode(mark) : describeCall(mark)),
  });
  const hint = "click a mark to read its call, drag to zoom, double-click to zoom out";
  return card("Timeline", hint, legend({ other: "reset", main: "call", bad: "fault" }), canvas);
}

function latency(calls) {
  const time = (call) => Math.max(call.duration, 1e-6);
  const sorted = Float64Array.from(calls, time).sort();
  const at = (share) => seconds(sorted[Math.ceil(share * sorted.length) - 1]);
  const decade = (round, value) => 10 ** round(Math.log10(value));
  const range = [decade(Math.floor, sorted[0] / 1.2), decade(Math.ceil, sorted.at(-1) * 1.2)];
  const draw = (pen) => {
    for (const [name, applies] of Object.entries(CALL_COLOURS)) {
      pen.ink(name, 0.8);
      const radius = calls.length > 2000 && name === "main" ? 1 : 3;
      for (const call of calls.filter(applies)) pen.dot(call.index, time(call), radius, call);
    }
  };
  const x = {
    range: extent([0, calls.length - 1], 0.03),
    whole: true,
    label: "call",
    format: count,
  };
  const y = { range, log: true, format: seconds, label: "latency" };
  const hint = `median ${at(0.5)}, 99th percentile ${at(0.99)}, longest ${at(1)}`;
  return card("Latency", hint, plot({ x, y, draw, describe: describeCall }));
}

function memory(record, episodes) {
  const mib = ({ used }) => (used?.peak_memory_bytes ?? 0) / 2 ** 20;
  const draw = (pen) => {
    for (const failed of [false, true]) {
      pen.ink(failed ? "bad" : "main", 0.8);
      for (const episode of episodes.filter((episode) => Boolean(episode.failed) === failed)) {
        pen.box(episode.index - 0.35, episode.index + 0.35, 0, mib(episode), episode);
      }
    }
  };
  const x = { range: [-0.6, episodes.length - 0.4], whole: true, label: "episode", format: count };
  const range = [0, extent([0, ...episodes.map(mib)])[1]];
  const y = { range, format: (size) => `${figure(size)} MiB`, label: "peak memory" };
  const limit = record.enforced.candidate?.memory_bytes;
  const hint = `the candidate's peak in each episode${limit ? `; its limit is ${bytes(limit)}` : ""}`;
  return card("Memory", hint, plot({ x, y, draw, describe: describeEpisode }));
}
