// Reads the data, and shows the view that the address names, such as #transcript/7.
"use strict";

function runPage(run) {
  const { record } = run;
  const pill = verdict({ ...record, running: run.running });
  pill.classList.add("pill");
  const facts = [
    `${record.plane} plane`,
    record.mode,
    `${utc(record.started_at)} UTC`,
    `run ${shortId(record)}`,
  ];
  return {
    name: record.program,
    beside: [
      h("span", `on ${record.task}`),
      pill,
      run.sealed && h("span.pill.other", "sealed"),
      h("span.faint", facts.join(" · ")),
    ],
    views: {
      Overview: () => overview(run),
      Kernel: run.kernel && (() => kernel(run.kernel)),
      Transcript: run.calls.length > 0 && (() => transcript(run)),
      Enforced: () => enforcement(run),
      Program: () => files(run.program, run.main_file),
      Logs: () => logs(run.logs),
      Results: run.results.length > 0 && (() => files(run.results, "metrics.json")),
      Evaluator:
        run.evaluator.length > 0 &&
        (() =>
          files(run.evaluator, record.plane === "final" ? "evaluate_final.py" : "evaluate.py")),
    },
  };
}

function storePage(data) {
  const runs = data.tasks.reduce((sum, task) => sum + task.runs.length, 0);
  return {
    name: "Search runs",
    beside: h("span.faint", `${counted(runs, "run")} in ${data.directory}`),
    views: { Tasks: () => store(data) },
  };
}

// Calls are stored as arrays, which halves the file.
function unpack(
  [episode, start, duration, timeout, reset, status, request_bytes, request, reply_bytes, reply],
  index,
) {
  const failed = status !== "answered";
  return {
    index,
    episode,
    start,
    duration,
    timeout,
    reset,
    status,
    failed,
    request_bytes,
    request,
    reply_bytes,
    reply,
  };
}

function start() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const { name, beside, views } = data.tasks
    ? storePage(data)
    : runPage({ ...data, calls: data.calls.map(unpack) });
  document.title = plain(`${name} · parlatory`);
  fill(document.getElementById("title"), h("h1", name), beside);

  const tab = ([title, make]) => ({
    link: h("a", { href: `#${title.toLowerCase()}` }, title),
    make,
  });
  const tabs = Object.entries(views)
    .filter(([, make]) => make)
    .map(tab);
  fill(
    document.getElementById("tabs"),
    tabs.map(({ link }) => link),
  );
  function route() {
    const [hash, argument] = location.hash.split("/");
    const current = tabs.find(({ link }) => link.hash === hash) ?? tabs[0];
    for (const { link } of tabs) link.ariaCurrent = link === current.link;
    current.view ??= current.make();
    fill(document.getElementById("view"), current.view);
    current.view.go?.(argument);
  }
  addEventListener("hashchange", route);
  route();
}

start();
