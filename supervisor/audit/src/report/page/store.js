// A store's search runs, task by task, and the best score over time.
"use strict";

function progress(runs) {
  const scored = runs.filter((run) => run.score !== null && run.mode === "production");
  const time = (run) => Date.parse(run.started_at);
  const steps = [];
  for (const run of scored.filter((run) => run.ranked)) {
    const best = steps.at(-1)?.[1] ?? run.score;
    steps.push([time(run), best], [time(run), Math.max(best, run.score)]);
  }
  const draw = (pen) => {
    for (const ranked of [false, true]) {
      pen.ink(ranked ? "main" : "bad", 0.75);
      for (const run of scored.filter((run) => run.ranked === ranked))
        pen.dot(time(run), run.score, 3.5, run);
    }
    pen.ink("good");
    if (steps.length) pen.line([...steps, [time(runs.at(-1)), steps.at(-1)[1]]]);
  };
  const [from, to] = [time(runs[0]), time(runs.at(-1))];
  // The labels show whole seconds, and must differ.
  const pad = Math.max((to - from) * 0.03, 5000);
  const range = [from - pad, to + pad];
  const format = (at) => (range[1] - range[0] > 864e5 ? utc(at).slice(5, 16) : utc(at).slice(11));
  const x = {
    range,
    format,
    spacing: 130,
    label: `started (UTC), from ${utc(time(runs[0])).slice(0, 10)}`,
  };
  const y = {
    range: extent(
      scored.map((run) => run.score),
      0.08,
    ),
    label: "score",
  };
  const describe = (run) => ({ text: `${figure(run.score)}: ${run.program} (${shortId(run)})` });
  const names = legend({ good: "best so far", main: "correct", bad: "not correct" });
  return (
    scored.length > 0 &&
    card(
      "Best score over time",
      "production runs",
      names,
      plot({ height: 240, x, y, draw, describe }),
    )
  );
}

const bestOf = (runs) =>
  runs.reduce((best, run) => (run.ranked && !(best?.score >= run.score) ? run : best), null);

function runList(runs) {
  const columns = {
    run: "84px",
    "started (UTC)": "150px",
    outcome: "160px",
    score: "84px",
    correct: "50px",
    calls: "60px",
    faults: "44px",
    mode: "100px",
    program: "minmax(0, 1fr)",
  };
  const cells = (run) => [
    shortId(run),
    utc(run.started_at),
    verdict(run),
    figure(run.score),
    yesNo(run.correct),
    count(run.rpc_calls),
    count(run.faults),
    run.mode,
    run.program,
  ];
  const detail = h("p.faint", "Choose a run to see more.");
  const rows = list(columns, [], cells, (run) =>
    fill(
      detail,
      run.reason && h("pre.bad", run.reason),
      "For its own report: ",
      h("code", `parlatory audit report ${shortId(run)}`),
    ),
  );
  const search = h("input", {
    type: "search",
    placeholder: "Search programs, ids and outcomes",
    ariaLabel: "search",
  });
  const order = h(
    "select",
    { ariaLabel: "order" },
    h("option", "newest first"),
    h("option", "best first"),
  );
  function filter() {
    const matches = (run) =>
      `${run.run_id} ${run.program} ${run.outcome}`
        .toLowerCase()
        .includes(search.value.toLowerCase());
    const shown = runs.filter(matches).reverse();
    const better = (a, b) =>
      b.ranked - a.ranked || (b.score ?? -Infinity) - (a.score ?? -Infinity) || 0;
    rows.show(order.selectedIndex ? shown.sort(better) : shown);
  }
  filter();
  return card("Runs", null, h(".tools", { oninput: filter }, search, order), rows, detail);
}

function store({ tasks }) {
  if (tasks.length === 0) return notice("faint", "No search runs yet", []);
  const columns = {
    task: "minmax(0, 2fr)",
    version: "100px",
    runs: "60px",
    "best score": "90px",
    "best program": "minmax(0, 2fr)",
    "last run (UTC)": "150px",
  };
  const cells = ({ name, version, runs }) => {
    const best = bestOf(runs);
    return [
      name,
      version,
      count(runs.length),
      figure(best?.score),
      best?.program,
      utc(runs.at(-1).started_at),
    ];
  };
  const chosen = h(".stack");
  const rows = list(columns, tasks, cells, ({ runs }) =>
    fill(chosen, progress(runs), runList(runs)),
  );
  const hint =
    "a task has a row for each set of conditions, since scores compare only within one";
  return Object.assign(h(".stack", card("Tasks", hint, rows), chosen), {
    go: () => rows.select(tasks[0]),
  });
}
