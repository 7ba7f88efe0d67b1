// Every call, with a search, and the chosen call in full beside the list.
"use strict";

// A text (a key, if a colon follows), a summary, a bracket or comma, or anything else.
const JSON_PIECE = /"(?:[^"\\]|\\.)*":?|⟨[^⟩]*⟩|[[\]{}]|, |[^"⟨[\]{},]+|./gs;

// A summary of JSON, coloured, with a line for each member of an object.
function indented(summary) {
  let depth = 0;
  const open = [];
  const newline = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  const piece = (text) => {
    if (text === "{" || text === "[") open.push(text);
    if (text === "}" || text === "]") open.pop();
    if (text === "{") depth += 1;
    if (text === "}") depth = Math.max(depth - 1, 0);
    if (text === "{" || (text === ", " && open.at(-1) === "{")) return text.trim() + newline();
    if (text === "}") return newline() + text;
    if (text.startsWith('"')) return h(text.endsWith(":") ? "span.main" : "span.good", text);
    return text.startsWith("⟨") ? h("i.faint", text) : text;
  };
  return h("pre", (summary.match(JSON_PIECE) ?? []).map(piece));
}

function callDetail(call) {
  const limit = call.timeout != null ? ` of ${seconds(call.timeout)} allowed` : "";
  return [
    h(
      "h2",
      `Call ${call.index} `,
      h(call.failed ? "span.pill.bad" : "span.pill.good", call.status),
    ),
    h(
      "p.faint",
      `Episode ${call.episode}. It began at ${seconds(call.start)}, and took ${seconds(call.duration)}${limit}.`,
    ),
    h("h3", `Request, ${bytes(call.request_bytes)}`),
    indented(call.request),
    call.reply !== "" && [h("h3", `Reply, ${bytes(call.reply_bytes)}`), indented(call.reply)],
  ];
}

// One line of `text`, from a little before its first match.
function excerpt(text, pattern) {
  const match = pattern?.exec(text);
  if (!match) return text.slice(0, 200);
  const [start, end] = [Math.max(0, match.index - 12), match.index + match[0].length];
  return [
    start > 0 && "…",
    text.slice(start, match.index),
    h("mark", match[0]),
    text.slice(end, end + 200),
  ];
}

function transcript({ calls }) {
  let pattern = null;
  const columns = {
    call: "54px",
    episode: "54px",
    time: "62px",
    request: "minmax(0, 1fr)",
    reply: "minmax(0, 1fr)",
  };
  const cells = (call) => [
    call.index,
    call.episode,
    seconds(call.duration),
    h(call.reset ? "span.other" : "span", excerpt(call.request, pattern)),
    [call.failed && h("b.bad", `${call.status} `), excerpt(call.reply, pattern)],
  ];
  const detail = h("section.card", { id: "call" });
  const rows = list(columns, calls, cells, (call) => {
    fill(detail, callDetail(call));
    history.replaceState(null, "", callLink(call));
  });

  const search = h("input", {
    type: "search",
    placeholder: "Search requests and replies",
    ariaLabel: "search",
  });
  const episode = h("input", {
    type: "number",
    min: 0,
    placeholder: "episode",
    ariaLabel: "episode",
  });
  const failed = h("input", { type: "checkbox" });
  const found = h("span.faint", { role: "status" });
  function filter() {
    pattern = search.value
      ? new RegExp(search.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i")
      : null;
    const [onlyFailed, number] = [failed.checked, episode.valueAsNumber];
    const matching = calls.filter(
      (call) =>
        (call.failed || !onlyFailed) &&
        (Number.isNaN(number) || call.episode === number) &&
        (!pattern ||
          pattern.test(call.request) ||
          pattern.test(call.reply) ||
          pattern.test(call.status)),
    );
    rows.show(matching);
    fill(found, `${count(matching.length)} of ${counted(calls.length, "call")}`);
  }
  const tools = h(
    ".tools",
    { oninput: filter },
    search,
    episode,
    h("label", failed, " faults only"),
    found,
  );

  function go(index) {
    [search.value, episode.value, failed.checked] = ["", "", false];
    filter();
    rows.select(calls[Number(index)] ?? calls[0]);
  }
  return Object.assign(h(".split", h("section.card.tall", tools, rows), detail), { go });
}
