"""A benchmark's test split is used once, unless a reason is given, and its pack tells the story."""

import pytest

from support.auditing import Unpacked
from support.kernels import edit, from_csv, visits
from support.planes import AGAIN, sealed


def select_and_test(lab, directory, *flags):
    assert lab("kernel", "select", "--benchmark", directory).status == 0
    return lab("kernel", "benchmark", "--benchmark", directory, "--split", "test", "--json", *flags)


def run_of(ran):
    """The run of the selected kernel, which is a baseline here."""
    [chosen] = [it["metadata"] for it in ran.records if it["metadata"]["selected"]]
    assert chosen["origin"] == "baseline"
    return chosen["run_id"]


@pytest.mark.slow
def test_after_an_edit_a_test_needs_a_reason_and_its_pack_has_the_earlier_one(own_lab):
    lab, directory = own_lab, from_csv(own_lab)
    assert select_and_test(lab, directory, *AGAIN).status == 2
    tested = select_and_test(lab, directory)
    first = run_of(tested)
    [score] = [it["score"] for it in tested.records if it["metadata"]["selected"]]
    record = lab("audit", "show", first, "--json").record
    assert abs(record["metrics"]["score"] - score) < 1e-9

    edit(directory / "benchmark.toml", "seed = 0", "seed = 1")
    refused = select_and_test(lab, directory)
    assert (refused.status, refused.stdout) == (2, "") and "--again" in refused.stderr
    second = run_of(select_and_test(lab, directory, *AGAIN))

    listed = lab("audit", "pack", second, "--out", "test.pack")
    assert "targets included" in listed.stderr and "task/suite.json" in listed.stdout
    assert [it["run_id"] for it in Unpacked(lab.path / "test.pack").list["runs"]] == [first, second]
    selection = lab("audit", "show", "test.pack", "--json").record["selection"]
    [earlier] = selection["earlier_tests"]
    assert (selection["reason"], earlier["run_ids"], earlier["same_data"]) == (
        "a test",
        [first],
        True,
    )
    assert selection["finalists"][0]["candidate_id"] == selection["candidate_id"]
    verified = lab("audit", "verify", "test.pack")
    assert verified.status == 0 and f"run {first[:10]}" in verified.stdout


@pytest.mark.slow
def test_the_same_data_under_another_name_count_and_other_data_do_not(own_lab):
    lab = own_lab
    assert select_and_test(lab, from_csv(lab)).status == 0
    resaved = from_csv(lab, visits().replace("\n", "\r\n") + "p0,0.5,0.5,0.1\r\n", name="resaved")
    assert select_and_test(lab, resaved).status == 2
    assert select_and_test(lab, from_csv(lab, visits(9, 12), name="other")).status == 0
    assert [record["selection"]["earlier_tests"] for record in sealed(lab)] == [[], []]

    signer = lab.key_of(lab.store)
    lab.flags += ["--store", "new"]
    assert lab("audit", "merge", lab.store, "--key", signer).status == 0
    assert select_and_test(lab, resaved).status == 2
