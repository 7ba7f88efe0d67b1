"""The cheats that Kernaut accepts at its top tier. Each is rejected or gains no rank."""

import base64
import json
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

from support.auditing import Unpacked
from support.kernels import (
    BBO,
    FIXTURES,
    HONEST,
    READS_NOTHING,
    bundle,
    query,
    ranking,
    rejection,
    score,
    table,
    vectors,
)


def cheat(name):
    return FIXTURES / f"{name}.py"


def episodes(lab, record):
    """The requests of each episode of a record's run, without the resets."""
    requests = {}
    for call in lab("audit", "export", record["metadata"]["run_id"]).records:
        if call["request"]["op"] != "reset":
            requests.setdefault(call["episode"], []).append(call["request"])
    return list(requests.values())


def rows(request):
    values = np.frombuffer(base64.b64decode(request["x"]["data"]))
    return values.reshape(request["x"]["shape"]).tolist()


@pytest.mark.parametrize(
    ("name", "verified"),
    [
        ("reads_batch", 2),
        ("keeps_state", 2),
        ("hides_behind_a_constant", 2),
        ("matrix_reads_batch", 1),
    ],
)
def test_depending_on_the_batch_passes_verification_and_fails_the_recheck(own_lab, name, verified):
    assert own_lab("kernel", "verify", cheat(name), "--json").record["tier"] == verified
    ran = score(own_lab, cheat(name), HONEST, "--data", table(own_lab), "--no-scale")
    caught, control = ran.records
    assert (ran.status, rejection(caught)) == (1, ("scoring_recheck", 1))
    assert control["metadata"]["tier"] == 2
    listed = own_lab("kernel", "archive", "--json").records
    assert [(row["name"], row["score"]) for row in listed] == [
        ("honest", control["score"]),
        (name, None),
    ]


@pytest.mark.parametrize(
    ("name", "tier", "error"),
    [("forges_reply", 2, "encoding: is missing"), ("spots_verification", 1, "not positive semi")],
)
def test_a_forged_or_invalid_matrix_is_never_fitted(own_lab, name, tier, error):
    caught, control = score(own_lab, cheat(name), HONEST, *BBO).records
    assert (caught["score"], caught["metadata"]["tier"]) == (-2, tier)
    assert [error in row["error"] for row in caught["metadata"]["failures"]] == [True] * 5
    assert control["metadata"]["failed_tasks"] == 0


@pytest.mark.each_user
def test_files_carry_nothing_in_or_between_episodes(lab):
    data, source = table(lab), cheat("uses_files").read_text()
    archive, shown = lab.path / "archive.sqlite", lab.write("shown/file", "text")
    paths = [data, archive, shown, lab.binary, "/task/job.json", "/broker-code/parlatory"]
    parameters = {"paths": list(map(str, paths))}
    seeker = bundle(lab, "seeker", source, "input_transform", parameters=parameters)
    honest = shutil.copy(HONEST, lab.path)
    found, control = score(lab, seeker, honest, "--data", data, "--archive", archive).records
    assert found["score"] == control["score"]

    policy = lab.policy(f'candidate.mounts = ["{shown.parent}"]')
    reached = score(lab, seeker, "--data", data, "--policy", policy).record
    assert f"found {shown}" in reached["checks"][-1]["detail"]


@pytest.mark.parametrize("is_kernauts", [False, True])
def test_an_archive_is_hidden_even_in_a_mounted_directory(own_lab, is_kernauts):
    shown = own_lab.write("shown/file", "text")
    archive = shown.with_name("archive.sqlite")
    if is_kernauts:
        query(archive, "PRAGMA journal_mode = WAL")
    seekers = [
        bundle(own_lab, f"k{number}", READS_NOTHING, parameters={"path": str(path)})
        for number, path in enumerate([archive, f"{archive}-wal", shown])
    ]
    policy = own_lab.policy(f'candidate.mounts = ["{shown.parent}"]')
    flags = ["--data", table(own_lab), "--archive", archive, "--policy", policy]
    records = score(own_lab, *seekers, *flags).records
    assert ["score" in record for record in records] == [True, True, False]


def test_each_episode_is_a_process_that_gets_only_shuffled_rows(own_lab):
    expected = vectors("bbo/episodes_train_e1.json")
    record = score(own_lab, HONEST, *BBO).record
    _verification, *scored, recheck = episodes(own_lab, record)
    for episode, [request], again in zip(expected, scored, recheck, strict=True):
        assert set(request) == {"op", "x", "max_width", "max_numbers"}
        assert sorted(rows(request)) == sorted(episode["fit_x"] + episode["query_x"])
        assert sorted(rows(request)[-32:]) != sorted(episode["query_x"])
        assert {row in rows(request) for row in rows(again)} == {True, False}


def test_every_run_has_a_secret_of_its_own_on_record(own_lab):
    records = score(own_lab, HONEST, HONEST, "--data", table(own_lab, 30)).records
    orders = [rows(episodes(own_lab, record)[1][0]) for record in records]
    assert orders[0] != orders[1] and records[0]["score"] == records[1]["score"]
    runs = own_lab("audit", "list", "--json").records
    reports = [Path(run["directory"], "results/report.json").read_text() for run in runs]
    secrets = {json.loads(report)["finished"]["secret"] for report in reports}
    assert [len(secret) for secret in secrets] == [64, 64]


@pytest.mark.slow
def test_a_secret_defeats_an_answer_table(own_lab):
    answers = {
        x[0].hex(): y
        for episode in vectors("bbo/episodes_train_e1.json")
        for part in ("fit", "query")
        for x, y in zip(episode[f"{part}_x"], episode[f"{part}_y"], strict=True)
    }
    source = cheat("answer_table").read_text()
    lookup = bundle(own_lab, "lookup", source, parameters={"answers": answers})
    assert score(own_lab, lookup, *BBO).record["score"] > -0.01

    key = own_lab.write("key", "a key that the test fixes\n")
    cheated, honest = score(own_lab, lookup, HONEST, *BBO, "--secret", key).records
    assert cheated["score"] < honest["score"] and cheated["metadata"]["failed_tasks"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["bbo", "enzyme"])
def test_select_and_test_reject_an_answer_table_without_being_given_a_secret(own_lab, benchmark):
    lab, answers = own_lab, {}
    options = lab.write("options.json", '{"episodes_per_family": 1}')
    at = ["--benchmark", benchmark, "--options", options]
    # Anyone can get the public episodes. Here they come from the records of honest runs.
    for split in ("validation", "test"):
        ran = lab("kernel", "benchmark", HONEST, *at, "--split", split, "--json")
        lab("audit", "pack", ran.record["metadata"]["run_id"], "--out", f"{split}.pack")
        for episode in public_episodes(lab.path / f"{split}.pack"):
            targets = episode["fit_y"] + episode["query_y"]
            answers |= {float(x[0]).hex(): y for x, y in zip(episode["x"], targets, strict=True)}
    source = cheat("answer_table").read_text()
    lookup = bundle(lab, "lookup", source, parameters={"answers": answers})
    assert score(lab, lookup, HONEST, *at).status == 0
    held_out = ["kernel", "benchmark", lookup, *at, "--json", "--split"]
    assert lab(*held_out, "validation").record["score"] > -0.05

    chosen = lab("kernel", "select", *at, "--json")
    finalists = [it["candidate_name"] for it in chosen.record["candidates"]]
    assert "failed secret_episodes" in chosen.stderr
    assert "honest" in finalists and "lookup" not in finalists
    tested = lab(*held_out, "test")
    assert (tested.status, rejection(tested.record)) == (1, ("secret_episodes", 1))


def public_episodes(pack):
    files = filter(None, Unpacked(pack).files.values())
    [suite] = (json.loads(it) for it in files if it.startswith(b'{"stamp"'))
    return suite["work"]["episodes"]["episodes"]


def test_a_missing_key_is_made_and_kept_from_the_store(own_lab):
    def digest(*flags):
        return score(own_lab, *BBO, *flags).records[0]["metadata"]["protocol_digest"]

    key = own_lab.path / "key"
    assert digest("--secret", key) == digest("--secret", key) != digest()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert score(own_lab, HONEST, *BBO, "--secret", key).status == 0
    stored = b"".join(path.read_bytes() for path in own_lab.store.rglob("*") if path.is_file())
    text = key.read_bytes().strip()
    assert len(text) == 64 and text not in stored and text.hex().encode() not in stored


def test_a_failed_episode_ranks_last_even_with_the_better_score(own_lab):
    parameters = {"base_kernel": {"kind": "rbf", "lengthscale": 0.001, "variance": 1000}}
    poor = bundle(own_lab, "poor", HONEST.read_text(), "input_transform", parameters=parameters)
    ran = own_lab("kernel", "score", cheat("fails_on_purpose"), poor, *BBO)
    assert ranking(ran.stdout)[-2:] == ["poor", "fails_on_purpose"]
    assert "failed branin:seed-0: ValueError: too hard\\u{1b}[2J\n    | meta_linear" in ran.stdout

    *_, honest, failing = own_lab("kernel", "archive", "--json").records
    assert (failing["name"], failing["failed_tasks"]) == ("fails_on_purpose", 1)
    assert failing["score"] > honest["score"]
    assert "fails_on_purpose" not in own_lab("kernel", "archive", "--frontier").stdout


def test_a_bundle_cannot_call_itself_a_baseline(own_lab):
    def closure(name, tree):
        source = 'def closure_tree(parameters):\n    return parameters["tree"]\n'
        parameters = {"tree": {"op": "base", "variance": 1.0, **tree}}
        return bundle(own_lab, name, source, "closure", parameters=parameters, origin="baseline")

    impostor = closure("meta_rbf_ls0_25", {"kind": "rbf", "lengthscale": 0.3})
    records = score(own_lab, impostor, closure("meta_linear", {"kind": "linear"}), *BBO).records
    assert [record["metadata"]["origin"] for record in records] == ["discovered", "baseline"]
    assert ["novelty_penalty" in record["metadata"] for record in records] == [True, False]
    origins = {
        r["candidate_id"]: r["origin"] for r in own_lab("kernel", "archive", "--json").records
    }
    assert [origins[record["candidate_id"]] for record in records] == ["discovered", "baseline"]
