// What ran, and under what: files, logs, jails, limits and digests.
"use strict";

function source({ bytes: size, text, shown_bytes }) {
  if (text === null) return h("p.faint", "It is not text, may hold secrets, or its content was not kept.");
  if (size === 0) return h("p.faint", "It is empty.");
  const numbers = text
    .trimEnd()
    .split("\n")
    .map((_, index) => index + 1);
  return [
    shown_bytes < size && h("p.other", `These are its first ${bytes(shown_bytes)}.`),
    h(".source", h("pre.faint", { ariaHidden: true }, numbers.join("\n")), h("pre", text)),
  ];
}

const fileCard = (file) => card(file.path, bytes(file.bytes), source(file));

function files(all, first) {
  const names = all.map((file) => file.path);
  return h(
    "div",
    chooser("file", names, (index) => fileCard(all[index]), Math.max(0, names.indexOf(first))),
  );
}

function logs(all) {
  return h(
    ".columns",
    all.length ? all.map(fileCard) : h("p.faint", "The record has no logs of this run."),
  );
}

function jails({ enforced, usage, granted }) {
  const layer = (present, name = "yes") => (present ? name : h("b.bad", "no"));
  const space = ({ path, bytes: size }) => h("div", `${path}, ${bytes(size)}`);
  const facts = {
    "own namespaces": (jail) => jail.namespaces.join(", "),
    "uid on the host": (jail) => jail.host_uid,
    "capabilities dropped": (jail) => layer(jail.no_capabilities),
    "no new privileges": (jail) => layer(jail.no_new_privileges),
    Landlock: (jail) => layer(jail.landlock_abi, `ABI ${jail.landlock_abi}`),
    seccomp: (jail) => layer(jail.seccomp),
    writable: (jail) => jail.writable.map(space),
    memory: (jail) => `${bytes(jail.memory_bytes)} (${jail.memory_bound.replace("_", " ")})`,
    "swap counted": (jail) => layer(jail.no_swap),
    "CPU quota": (jail) => layer(jail.cpu_cores, counted(jail.cpu_cores ?? 0, "core")),
    processes: (jail) => count(jail.processes),
    "open files": (jail) => count(jail.open_files),
    GPUs: (_, role) => granted[role].gpus.join(", ") || "none",
    "CPU used": (_, role) => seconds(usage[role].cpu_seconds),
    "peak memory": (_, role) => bytes(usage[role].peak_memory_bytes),
    output: (_, role) =>
      `${bytes(usage[role].output_bytes)}, ${bytes(usage[role].dropped_output_bytes)} dropped`,
  };
  const roles = ["evaluator", "candidate"];
  const cells = (fact) =>
    roles.map((role) => (enforced[role] ? fact(enforced[role], role) : "no jail"));
  const rows = Object.entries(facts).map(([name, fact]) => [name, ...cells(fact)]);
  return card("What was enforced", "read back from the kernel", table(["", ...roles], rows));
}

function enforcement({ record, policy }) {
  const pairs = (object) =>
    table(
      null,
      Object.entries(object).map(([name, value]) => [name, h("code", value ?? "none")]),
    );
  const { run_id, transcript_head, parlatory_version, directory, digests, limits, python, start } =
    record;
  const { language, toolchain, build } = record.runtimes?.candidate ?? { language: "python" };
  const identity = pairs({ run_id, parlatory_version, directory, transcript_head, ...digests });
  return h(
    ".columns",
    h(
      ".stack",
      jails(record),
      card("Limits", null, pairs(limits)),
      card(
        "Start of an episode",
        null,
        pairs({
          warm: start.warm ? "yes" : "no",
          preloaded: start.preloaded.join(", ") || null,
          ...start.cold_imports,
        }),
      ),
    ),
    h(
      ".stack",
      card("Digests", "this page proves nothing: audit verify checks the record", identity),
      ...(language === "python"
        ? []
        : [card("Toolchain", language, pairs({ ...toolchain, build }))]),
      card("Python", python.executable, pairs({ version: python.version, ...python.packages })),
      card(
        "Policy",
        null,
        h(
          "details",
          h("summary", "as it was asked for"),
          h("pre", JSON.stringify(policy, null, 2)),
        ),
      ),
    ),
  );
}
