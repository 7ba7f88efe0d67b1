"""Final attempts, as verify, pack and merge see them."""

import final_lab
import pytest
from audit_lab import Unpacked, copy, key, sql


@pytest.fixture
def task(own_lab):
    return final_lab.task(own_lab)


def attempt(lab, task, *flags):
    ran = lab("final", task, task / "program_0", "--json", *flags)
    assert ran.status == 0, ran
    return ran.record["run_id"]


def test_a_pack_holds_every_attempt_and_a_search_pack_none(own_lab, task):
    own_lab("run", task)
    own_lab("final", task, "--smoke")
    first = attempt(own_lab, task)
    (task / "helper.py").write_text("")
    second = attempt(own_lab, task)
    assert own_lab("audit", "pack", first, "--out", task / "a.pack").status == 2

    for run in first, second:
        assert own_lab("audit", "pack", run, "--out", "a.pack").status == 0
        ran = own_lab("audit", "verify", "a.pack", "--json", "--store", "none")
        assert ran.status == 0 and [line["run_id"] for line in ran.records] == [first, second]
    assert own_lab("audit", "report", "a.pack", "-o", "a.html", "--store", "none").status == 0
    assert first in (own_lab.path / "a.html").read_text()

    unpacked = Unpacked(own_lab.path / "a.pack")
    unpacked.files = {name: it for name, it in unpacked.files.items() if first not in name}
    del unpacked.list["runs"][0]
    ran = own_lab("audit", "verify", unpacked.relist(key(1)).write(own_lab.path / "b.pack"))
    assert ran.status == 1 and f"the earlier attempt {first} is missing" in ran.stdout

    own_lab("audit", "pack", "last", "--out", "search.pack")
    content = (own_lab.path / "search.pack").read_bytes()
    assert b"search answers" in content and b"final answers" not in content
    for flags in [[], ["--json"]]:
        ran = own_lab("audit", "verify", *flags)
        assert ran.status == 0 and first not in ran.stdout + ran.stderr

    own_lab("audit", "prune", "--older-than", "0")
    assert own_lab("audit", "export", first).records[1]["request"]["answers"] == "final answers\n"


def test_an_attempts_files_and_its_deletion_are_checked(own_lab, task):
    run = attempt(own_lab, task)
    for name in ["invocation.json", "final_manifest.json"]:
        store = copy(own_lab)
        (store / "sealed" / run / name).unlink()
        ran = own_lab("audit", "verify", run, "--store", store)
        assert ran.status == 1 and f"{name}: is missing" in ran.stdout

    sql(own_lab.store, "DELETE FROM entries WHERE position = 1", book="sealed.sqlite")
    ran = own_lab("final", task)
    assert ran.status == 1 and "(call 0) is missing" in ran.stderr
    (own_lab.store / "sealed.sqlite").unlink()
    ran = own_lab("audit", "verify")
    assert ran.status == 1 and "sealed.sqlite: has been deleted" in ran.stdout


def test_merge_reports_two_attempts_on_the_same_data(own_lab, task):
    other = final_lab.task(own_lab, files={"resources/final/answers.txt": "other data\n"})
    first = attempt(own_lab, task, "--store", "a")
    attempt(own_lab, other, "--store", "a")
    second = attempt(own_lab, task, "--store", "b")
    assert "same data" not in own_lab("audit", "merge", "a").stdout
    assert attempt(own_lab, task) == first
    ran = own_lab("audit", "merge", "b")
    assert ran.status == 0 and "2 final attempts on the same data" in ran.stdout
    *_, rivals = own_lab("audit", "merge", "a", "b", "--json").records
    assert rivals == {"attempts_on_the_same_data": [first, second]}
    assert own_lab("audit", "verify").status == 0
