"""`kernel search`: the example, the tools, the budgets, novelty and evolution."""

import json
import re

import pytest

from support.kernels import BBO, HONEST, from_csv, ranking, score, visits
from support.model_server import Call, Server, call
from support.searching import GAIN, SINE, on_draft, payloads, rows, runs, search, stage, submit

# Kernaut's example has this provider and these budgets.
OFFLINE = """
[llm]
provider = "offline-demo"
model = "offline"

[campaign]
max_rounds = 4
max_tool_calls = 4
"""
NOTES = """mathematical_form psd_argument novelty_claim closest_known_kernel expected_bo_behavior
equivalence_analysis optimized_parameters domain_scale_analysis irrelevant_coordinate_mechanism
cross_coordinate_mechanism falsification_test feature_growth expected_conditioning""".split()
FORMULATION = {key: f"its {key}" for key in NOTES} | {"construction_niche": "input_geometry"}


def last_candidate(tool):
    return lambda results: call(tool, candidate_id=results[-1]["candidate_id"])


def errors(server):
    assert all(result["ok"] == ("error" not in result) for result in server.results)
    return [result.get("error") for result in server.results]


def test_kernauts_offline_example(lab):
    ran = lab("kernel", "search", "--task", "sine", "--baseline", "linear-demo")
    assert ran.status == 0, ran.stderr
    assert {"demo_features", "linear_demo", "baseline_rbf"} <= set(ranking(ran.stdout))
    assert "4 round(s), 3 tool call(s)" in ran.stdout
    assert re.search(r"\[round 1/20, 0 tokens, best -\d.*demo_features scores -\d", ran.stderr)
    listed = {entry["name"]: entry for entry in lab("kernel", "archive", "--json").records}
    ours, theirs = listed["demo_features"], listed["linear_demo"]
    assert (ours["origin"], theirs["origin"]) == ("discovered", "baseline")
    assert ours["score"] == theirs["score"] and len(runs(lab)) == 2


def test_the_offline_example_on_bbo_has_no_novelty_policy(own_lab):
    options = own_lab.write("options.json", '{"episodes_per_family": 1}')
    flags = ["--task", "bbo", "--options", options, "--archive", "runs/archive.sqlite"]
    config = own_lab.write("offline.toml", OFFLINE)
    ran = search(own_lab, *flags, "--config", config, "--baseline", "linear-demo")
    summary, best = ran.record, ran.record["best"]
    assert (ran.status, summary["stop_reason"], summary["rounds"]) == (0, "finished", 4)
    assert re.fullmatch("[0-9a-f]{12}", summary["run_id"]) and summary["final_message"]
    record = score(own_lab, *flags, "--candidate-id", best["candidate_id"]).record
    assert record["metadata"]["task_count"] == 5
    assert best["search_score"] == best["score"] == record["score"]
    assert summary["best_baseline"]["score"] > best["score"]


def test_each_mistake_goes_back_to_the_model_which_can_fix_it(own_lab):
    mistakes = {
        "not valid JSON": Call("submit_candidate", '{"name": "a", '),
        "not a JSON object": Call("submit_candidate", "[1]"),
        "nest deeper": Call("submit_candidate", '{"parameters":' + "[" * 126 + "]" * 126 + "}"),
        "the tools are submit_candidate, ": call("run\x1b[2J"),
        "missing field `source`": call("submit_candidate", name="a", contract="spectral"),
        "unknown field `origin`": submit(origin="baseline"),
        "parameters: invalid type: string": submit(parameters="{}"),
        "name: must be an ASCII letter": submit("2 fast"),
        "contract: must be one of feature_map": submit(contract="rbf"),
        'no candidate has the id "abc"': submit(parents=["abc"]),
        'no candidate has the id ""': call("inspect_candidate", candidate_id=""),
        "limit: must be from 1 to 100": call("query_archive", limit=0),
        "view: unknown variant `test`": call("query_archive", view="test"),
        "parameter_space: gain.upper: is missing": stage(parameter_space={"gain": {"lower": 1}}),
        "no draft has the id": call("optimize_parameters", draft_id="abc"),
        "there is no tool": call("propose_formulation", **FORMULATION),
        "it failed source_shape": submit("imports", "__import__('os')"),
        "ZeroDivisionError": submit("divides", "1 // 0"),
    }
    mended = submit(parents=None, parameters={"unused": 1})
    script = [list(mistakes.values()), mended, last_candidate("verify_candidate"), "\x1b[2Jbye"]
    with Server(script) as server:
        ran = own_lab("kernel", "search", *SINE, *server.flags(own_lab))
    assert ran.status == 0 and "\x1b" not in ran.stdout + ran.stderr
    assert "\\n" not in ran.stderr
    *found, scored, verified = errors(server)
    for expected, error in zip(mistakes, found, strict=True):
        assert expected in error
    assert (scored, verified) == (None, None)
    assert server.results[-2]["unread_parameters"] == ["unused"]
    assert server.results[-1]["tier"] == 2
    assert "Its best kernel is warp" in ran.stdout and "divides was not scored" in ran.stdout
    assert len(payloads(own_lab, "events")) == 1 + 4 + len(mistakes) + 2


def test_a_draft_is_tuned_beside_the_baselines_and_submitted_at_its_best(own_lab):
    script = [
        stage(rationale="a gain"),
        on_draft("verify_staged_candidate"),
        on_draft("evaluate_parameters", parameters={"gain": 20}),
        on_draft("optimize_parameters", budget=65),
        on_draft("optimize_parameters", budget=4),
        on_draft("submit_staged_candidate"),
        last_candidate("inspect_candidate"),
        call("query_archive", limit=1),
    ]
    with Server(script) as server:
        best = search(own_lab, *SINE, *server.flags(own_lab)).record["best"]
    _, first, by_hand, refused, tuned, submitted, inspected, listed = server.results
    assert (first["parameters"], by_hand["parameters"]) == ({"gain": 5}, {"gain": 20})
    assert "from 1 to 64" in refused["error"] and tuned["trials"] == 4
    trials = payloads(own_lab, "parameter_trials")
    winner = max(trials, key=lambda trial: trial["score"])
    assert len(trials) == 5 and len(runs(own_lab)) == 6
    assert inspected["parameters"] == tuned["parameters"] == winner["parameters"] != {"gain": 5}
    assert best["score"] == submitted["score"] == winner["evaluation"]["score"]
    assert inspected["rationale"] == "a gain"
    assert [row["candidate_id"] for row in listed["candidates"]] == [best["candidate_id"]]
    assert rows(own_lab, "SELECT 1 FROM candidates WHERE name LIKE 'tuned_%'")


def test_a_misspelt_path_of_a_space_is_pointed_out(own_lab):
    script = [
        stage(parameter_space={"gian": GAIN["gain"]}),
        on_draft("optimize_parameters", budget=2),
    ]
    with Server(script) as server:
        search(own_lab, *SINE, *server.flags(own_lab))
    assert server.results[-1]["unread_parameters"] == ["gian"]


def test_a_budget_stops_the_search_and_a_larger_one_goes_on(own_lab):
    look = call("query_archive")
    with Server([[look, look, look]] + [look] * 3) as server:
        flags = [*SINE, *server.flags(own_lab, "[campaign]\nmax_tool_calls = 2"), "--run-id", "a"]

        def tally(*more):
            summary = search(own_lab, *flags, *more).record
            return summary["stop_reason"], summary["rounds"], summary["tool_calls"]

        assert tally() == tally() == ("max_tool_calls", 1, 2)
        assert tally("--max-tool-calls", 9, "--max-rounds", 2) == ("max_rounds", 2, 4)
        assert tally("--max-tool-calls", 9) == tally() == ("finished", 5, 6)
        assert len(server.requests) == 5
        for other, key in [
            (search(own_lab, *flags, "--strategy", "evolutionary"), "strategy"),
            (search(own_lab, *SINE, "--run-id", "a"), "offline"),
        ]:
            assert other.status == 2 and f"the search a has the {key}" in other.stderr


def test_the_novelty_policy_sets_rules_and_a_penalty(own_lab):
    def formulated(*arguments, parent=False, **fields):
        def step(results):
            parents = [results[5]["candidate_id"]] if parent else []
            formulation = results[3]["formulation_id"]
            return submit(*arguments, formulation_id=formulation, parents=parents, **fields)

        return step

    tree = "def closure_tree(parameters):\n    return {'op': 'base', 'kind': 'rbf'}\n"
    script = [
        submit(),
        call("propose_formulation", **FORMULATION | {"construction_niche": "mine"}),
        call("propose_formulation", **FORMULATION | {"psd_argument": " "}),
        call("propose_formulation", **FORMULATION),
        formulated(contract="closure", source=tree),
        formulated("plain", "x"),
        formulated("again", "x\n# new", parent=True, parameters={"base_kernel": {"kind": "rq"}}),
        formulated("folded", "np.sin(9 * x)", parent=True),
        last_candidate("evaluate_candidate"),
    ]
    with Server(script) as server:
        ran = search(own_lab, *BBO, *server.flags(own_lab), "--novelty-threshold", 0.1)
    expected = ["formulation_id", "construction_niche", "psd_argument", None, "contract", None]
    assert [error and error.split(":")[0] for error in errors(server)] == [
        *expected,
        *["source", None, None],
    ]
    plain, _, folded, detail = server.results[5:]
    for result in plain, folded:
        penalty = 0.1 * max(0, 1 - result["functional_novelty"] / 0.1)
        assert result["search_score"] == pytest.approx(result["score"] - penalty)
    assert (plain["novelty_penalty"], folded["novelty_penalty"]) == (pytest.approx(0.1), 0)
    best = max(plain, folded, key=lambda result: result["search_score"])
    assert ran.record["best"]["search_score"] == best["search_score"]
    assert re.findall(r"(\w+) scores \S+ less a novelty penalty of 0.1", ran.stderr) == ["plain"]
    assert sum(group["loss"] for group in detail["groups"]) / 5 == pytest.approx(-folded["score"])
    # The archive has the notes, and the score that `kernel score` gives.
    assert payloads(own_lab, "candidates")[-1].items() >= FORMULATION.items()
    assert payloads(own_lab, "evaluations")[-2]["score"] == plain["score"]

    with Server([submit(contract="closure", source=tree)]) as server:
        search(own_lab, *BBO, *server.flags(own_lab), "--novelty-threshold", 0)
    assert errors(server) == [None] and "novelty" not in json.dumps(server.requests)


def test_evolution_starts_each_conversation_from_the_frontier(own_lab):
    def child(_):
        parents = re.findall(r'`parents`:\n\{"candidate_id":"(\w+)"', server.openings[-1])
        generation = len(server.openings)
        return submit(f"child{generation}", f"x / {generation}", parents=parents)

    evolve = ["--strategy", "evolutionary", "--rounds-per-iteration", 2, "--run-id", "e"]
    with Server([child, *[call("query_archive", view="frontier")] * 2]) as server:
        context = own_lab.write("context.md", "\ufeffIt is a wave.\r\n")
        flags = [*SINE, *server.flags(own_lab), *evolve, "--context", context]
        assert search(own_lab, *flags, "--iterations", 2).record["iterations"] == 2
        summary = search(own_lab, *flags, "--iterations", 3).record
    assert (summary["stop_reason"], summary["iterations"], summary["rounds"]) == ("finished", 3, 6)
    assert [len(request["messages"]) for request in server.requests] == [2, 4] * 3
    assert all(opening.startswith("It is a wave.\n\n") for opening in server.openings)
    ids = [id for (id,) in rows(own_lab, "SELECT candidate_id FROM candidates ORDER BY rowid")][-3:]
    first, second, third = payloads(own_lab, "candidates")[-3:]
    assert (first["parents"], second["parents"]) == ([], ids[:1])
    assert third["parents"] in (ids[:1], ids[1:2])
    assert json.dumps(first["source"]) in server.openings[1]


def test_each_conversation_of_an_evolution_keeps_to_the_configs_budgets(own_lab):
    def tally(calls_a_reply, *more):
        with Server([[call("query_archive")] * calls_a_reply] * 9) as server:
            flags = server.flags(own_lab, "[campaign]\nmax_rounds = 2\nmax_tool_calls = 4")
            evolve = ["--strategy", "evolutionary", "--iterations", 2]
            summary = search(own_lab, *SINE, *flags, *evolve, *more).record
        assert [text.endswith(" and 4 tool calls.") for text in server.openings] == [True] * 2
        return summary["stop_reason"], summary["rounds"], summary["tool_calls"]

    assert tally(1) == ("finished", 4, 4)
    assert tally(1, "--rounds-per-iteration", 3) == ("finished", 6, 6)
    assert tally(9) == ("finished", 2, 8)


@pytest.mark.slow
def test_select_says_where_the_kernels_of_another_count_of_episodes_are(own_lab):
    def select(*flags):
        ran = own_lab("kernel", "select", "--benchmark", "enzyme", *flags, "--json")
        return ran.stderr, "demo_features" in ran.stdout

    count = ["--episodes-per-family", 2]
    assert "left out" not in select(*count)[0]
    search(own_lab, "--benchmark", "enzyme", *count)
    said, found = select(*count)
    assert "left out" in said and not found
    options = own_lab.write("options.json", '{"episodes_per_family": 2}')
    for remedy in ["--options", options], ["--archive", re.search(r"--archive (/.*)", said)[1]]:
        said, found = select(*count, *remedy)
        assert found and "left out" not in said


@pytest.mark.slow
def test_a_marker_in_held_out_data_reaches_no_prompt_and_no_archive_row(own_lab):
    lab, marker = own_lab, re.compile(r"MARKED|0\.98765")
    # The names keep their order, and so their splits.
    manifest = (from_csv(lab, name="plain") / "benchmark.toml").read_text()
    text = visits()
    for name in re.findall(r"p\d", manifest.split("\nvalidation = ")[1].split("#")[0]):
        text = re.sub(rf"(?m)^{name},[^,]*,(.*),.*", rf"{name}MARKED,0.98765,\1,0.98765", text)
    at = ["--benchmark", from_csv(lab, text)]
    # One fails on a held-out row and one on a train row, and each quotes it. The first matches that
    # row alone, or a random decoy between train rows might, and its source holds no marker.
    tellers = [
        submit(name, f"float(f'saw {{x[0]}}') if {condition} else x")
        for name, condition in [
            ("held", "abs(x[0] * 1e5 - 98765) < 1e-6"),
            ("seen", "x[0] == 1 / 9"),
        ]
    ]
    look = [call("query_archive", view=view) for view in ("recent", "frontier")]

    def on_all(results):
        tools = ["verify_candidate", "evaluate_candidate", "inspect_candidate"]
        ids = [row["candidate_id"] for row in results[-2]["candidates"]]
        return [call(tool, candidate_id=id) for id in ids for tool in tools]

    script = [[submit(), *tellers], look, on_all, stage()]
    with Server([*script, on_draft("optimize_parameters")]) as server:
        flags = [*at, *server.flags(lab), "--run-id", "m"]
        train = [search(lab, *flags, "--max-rounds", 1)]
        held_out = [
            lab("kernel", "select", *at, "--json"),
            lab("kernel", "benchmark", *at, "--split", "validation", "--json"),
            lab("kernel", "benchmark", *at, "--split", "test", "--json"),
        ]
        train.append(search(lab, *flags))
        evolve = ["--strategy", "evolutionary", "--iterations", 1]
        train.append(search(lab, *at, *server.flags(lab), *evolve))
    assert [ran.status for ran in train + held_out] == [0] * 6
    assert train[1].record["stop_reason"] == "finished" and not any(errors(server))

    [archive] = lab.store.glob("kernels/*/archive.sqlite")
    sealed = "".join(ran.stdout for ran in held_out)
    assert set(marker.findall(sealed)) == {"MARKED", "0.98765"} and "saw 0.98765" in sealed
    # A kernel that fails every episode has the manifest's penalty on any split.
    penalty = held_out[1].records[0]["metadata"]["scoring"]["failure_penalty"]
    losses = {-record["score"] for ran in held_out[1:] for record in ran.records}
    scores = [repr(loss) for loss in losses - {penalty}]
    assert len(scores) > 5
    for seen in json.dumps(server.requests), archive.read_bytes().decode(errors="replace"):
        assert "saw 0.111" in seen
        assert not marker.search(seen)
        assert [value for value in scores if value in seen] == []
    assert not marker.search("".join(ran.stdout + ran.stderr for ran in train))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, told, held_out",
    [
        ("greenhouse", "greenhouse gas", "sf6|cfc|seed-[12]0"),
        ("enzyme", "rate law", r"c[67]\d_|seed-[12]\d{4}"),
        ("glucose", "bolus", "adolescent|adult"),
    ],
)
def test_each_domain_is_described_and_searched_on_train_alone(own_lab, name, told, held_out):
    def formulated(results):
        return submit(formulation_id=results[0]["formulation_id"])

    script = [call("propose_formulation", **FORMULATION), formulated]
    with Server([*script, last_candidate("evaluate_candidate")]) as server:
        fewer = ["--episodes-per-family", 1] * (name == "greenhouse")
        summary = search(own_lab, "--benchmark", name, *fewer, *server.flags(own_lab)).record
    assert (summary["protocol_name"], summary["best"]["failed_tasks"]) == (name, 0)
    assert told in server.openings[0] and len(server.results[-1]["groups"]) >= 3
    assert not re.search(held_out, json.dumps(server.requests))


def test_a_shared_archive_shows_the_model_no_result_of_another_protocol(own_lab):
    archive = ["--archive", "both.sqlite"]
    fewer = own_lab.write("options.json", '{"points": 5}')
    other = score(own_lab, HONEST, *SINE, "--options", fewer, *archive).record
    script = [call("query_archive", limit=100)]
    script.append(call("evaluate_candidate", candidate_id=other["candidate_id"]))
    with Server(script) as server:
        flags = [*SINE, *archive, *server.flags(own_lab), "--run-id", "a"]
        search(own_lab, *flags)
        assert "protocol_digest" in search(own_lab, *flags, "--options", fewer).stderr
    listed, evaluated = server.results
    assert [row["score"] for row in listed["candidates"] if row["name"] == "honest"] == [None]
    assert evaluated["ok"] and repr(other["score"]) not in json.dumps(server.requests)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--iterations", 2], "need --strategy evolutionary"),
        (["--novelty-threshold", 0.1], "needs a model"),
        (["--novelty-threshold", "nan"], "from 0 to 2"),
        (["--run-id", "../a"], "ASCII letters"),
        (["--baseline", "linear"], "linear: cannot read it"),
        (["--context", "absent.md"], "absent.md: cannot read it"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_written(own_lab, flags, message):
    ran = search(own_lab, *SINE, *flags)
    assert ran.status == 2 and message in ran.stderr and not own_lab.store.exists()
