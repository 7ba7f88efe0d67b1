// A run's first page: how it ended, what it scored, and what went wrong.
"use strict";

const FAULTS_SHOWN = 200;

function overview(run) {
  const { record, calls, publication } = run;
  const episodes = episodesOf(run);
  const blamed = record.blame ? `: the ${record.blame} is to blame` : "";
  return h(
    ".stack",
    run.trusted
      ? h("p.faint", `Signed by ${run.signer}.`)
      : notice("bad", "The signer is not trusted", [
          `Signed by ${run.signer}. Anybody can sign a record with a key of their own.`,
        ]),
    record.separated === false &&
      notice("bad", "The score is not protected", [
        "The program ran in one jail with the evaluator, where it could read the answers and write the results.",
      ]),
    record.reason && notice("bad", `Outcome ${record.outcome}${blamed}`, [h("pre", record.reason)]),
    publication?.eligible === true && notice("good", "Eligible for publication", []),
    publication?.eligible === false &&
      notice("bad", "Not eligible for publication", publication.reasons),
    run.gaps.length > 0 && notice("other", "Not in this report", run.gaps),
    !run.withheld && tiles(run),
    run.attempts.length > 0 && attempts(run),
    record.selection && selection(record.selection),
    calls.length > 0 && [
      timeline(calls, episodes),
      h(".columns", latency(calls), memory(record, episodes)),
    ],
    record.faults.length > 0 && faults(run),
    calls.length > 0 && episodeList(episodes, run.episode_scores),
  );
}

function tiles({ record, running }) {
  const elapsed = (new Date(record.finished_at) - new Date(record.started_at)) / 1000;
  const faults = record.faults.length + record.unlisted_exceptions;
  const exact = (value) => h("bdi", { title: figure(value, 17) }, figure(value));
  return h(
    ".tiles",
    Object.entries(record.metrics ?? {}).map(([name, value]) => tile(name, exact(value))),
    record.correct != null &&
      tile("correct", h(record.correct ? ".good" : ".bad", yesNo(record.correct))),
    record.feasible != null && tile("feasible", yesNo(record.feasible)),
    tile("calls", count(record.rpc_calls), `of ${count(record.limits.max_rpc_calls)}`),
    !running && [
      tile(
        "faults",
        h(faults ? ".bad" : "div", count(faults)),
        `in ${counted(record.resets.length, "episode")}`,
      ),
      tile("time", seconds(elapsed), `of ${count(record.limits.wall_clock_seconds)} s`),
    ],
  );
}

function attempts({ record, attempts, missing_attempts }) {
  const row = (run) => [
    run.rolled_back ? "rolled back" : `attempt ${run.attempt.number}`,
    [h("code", shortId(run)), run.run_id === record.run_id && h("b", " this run")],
    utc(run.started_at),
    [verdict(run), run.reason && h(".faint", run.reason)],
    Object.entries(run.metrics ?? {}).map(([name, value]) => h("div", `${name} ${figure(value)}`)),
    yesNo(run.correct),
    [run.digests.program, run.fingerprint.evaluator].map((digest) =>
      h("div", h("code", digest.slice(0, 17))),
    ),
    run.attempt.reason,
  ];
  const headings = [
    "",
    "run",
    "started (UTC)",
    "outcome",
    "metrics",
    "correct",
    "program, evaluator",
    "why again",
  ];
  const smoke =
    record.attempt && `${counted(record.attempt.smoke_runs, "smoke run")} came before this one`;
  const missing = missing_attempts.map((id) =>
    h("p.bad", `The record names an earlier attempt, ${id}, which is not here.`),
  );
  return card("Every attempt of this task or on these data", smoke, table(headings, attempts.map(row)), missing);
}

function selection({ candidate_name, rule, finalists, earlier_tests, reason, predicted_at }) {
  const finalist = (it) => [it.candidate_name, yesNo(it.is_baseline), figure(it.score)];
  const test = (it) => [
    it.candidate_name,
    utc(it.tested_at),
    it.same_data == null ? "unknown" : yesNo(it.same_data),
    it.run_ids.map((run_id) => h("div", h("code", shortId({ run_id })))),
  ];
  return [
    card(
      "Selection on validation",
      `${candidate_name}, by the rule ${rule}`,
      table(["kernel", "baseline", "score"], finalists.map(finalist)),
    ),
    predicted_at &&
      card("The test rows were not untouched", `a prediction used them on ${utc(predicted_at)} UTC`),
    earlier_tests.length > 0 &&
      card(
        "Earlier tests of this benchmark or on these data",
        reason && `tested again because: ${reason}`,
        table(["kernel", "tested (UTC)", "same data", "runs"], earlier_tests.map(test)),
      ),
  ];
}

function faults({ record, seeds, calls }) {
  // An episode's faults of one kind are listed in the order of their calls.
  const failed = Map.groupBy(
    calls.filter((call) => call.failed),
    (call) => `${call.episode} ${call.status}`,
  );
  const one = ({ episode, kind, detail }, index) => {
    const call = failed.get(`${episode} ${kind}`)?.shift();
    const heading = [h("b.bad", kind), ` in episode ${episode} (seed ${seeds[episode]}) `];
    const link = call && h("a", { href: callLink(call) }, `call ${call.index}`);
    return h("details", { open: index < 3 }, h("summary", heading, link), h("pre", detail));
  };
  const all = record.faults.length + record.unlisted_exceptions;
  const shown = record.faults.slice(0, FAULTS_SHOWN);
  const hint =
    all > shown.length && `the first ${shown.length} of ${count(all)}; the transcript has them all`;
  return card("Faults", hint, h(".scrolls", shown.map(one)));
}

function episodeList(episodes, scores) {
  const columns = {
    episode: "1fr",
    seed: "1fr",
    score: "1fr",
    calls: "1fr",
    time: "1fr",
    CPU: "1fr",
    memory: "1fr",
    fault: "1fr",
  };
  const bySeed = new Map(scores);
  const cells = ({ index, seed, calls, first, end, used, failed }) => [
    index,
    seed,
    figure(bySeed.get(seed)),
    count(calls),
    seconds(end - first.start),
    used ? seconds(used.cpu_seconds) : "–",
    used ? bytes(used.peak_memory_bytes) : "–",
    failed && h("span.bad", failed.status),
  ];
  const open = (episode) => (location.hash = describeEpisode(episode).link);
  return card("Episodes", null, list(columns, episodes, cells, open));
}
