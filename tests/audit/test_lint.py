"""`audit lint`: what a candidate must not be sent."""

import base64
import hashlib
import io
import json
import random
import shutil

import numpy as np
import pytest

from support.lab import EXAMPLE

RANDOM = random.Random(1)
ANSWERS = [round(RANDOM.uniform(0, 500), 3) for _ in range(40)]
CLASSES = [RANDOM.randrange(10) for _ in range(200)]


def send_each(candidate):
    import json

    candidate.reset()
    with open("/task/requests.json") as file:
        for fields in json.load(file):
            candidate.call(**fields)


def run(lab, *requests, **options):
    """The first request is call 1."""
    ran = lab.run(send_each, files={"requests.json": json.dumps(requests)}, **options)
    assert ran.status == 0, ran.stderr


def lint(lab, *flags):
    ran = lab("audit", "lint", "last", "--json", *flags)
    assert ran.status == (0 if ran.record["clean"] else 1), ran.stderr
    return ran.record


def found(lab, *flags):
    return [(it["call"], it["path"], it["rule"]) for it in lint(lab, *flags)["findings"]]


def array(values, dtype="float64", **changes):
    values = np.array(values, dtype)
    data = base64.b64encode(values.tobytes()).decode()
    fields = {"dtype": dtype, "shape": values.shape, "encoding": "base64", "data": data, **changes}
    return {key: value for key, value in fields.items() if value is not None}


def test_the_example_is_clean_and_its_leaky_twin_is_caught(lab):
    task = shutil.copytree(EXAMPLE, lab.path / "task")
    # What follows the last forecast's start is sent to no candidate. The times in it are.
    rows = (task / "resources/search/co2.csv").read_text().splitlines(keepends=True)
    future = lab.write("future.csv", "".join(row for row in rows if row > "2020"))
    private = ["--private", task / "resources/final", "--private", future]
    assert lab("run", task).status == 0
    assert lint(lab, *private)["clean"]
    assert "Clean: nothing was found in 10 request(s)." in lab("audit", "lint", "last").stdout

    honest, contract = (task / "scoring.py").read_text(), task / "task_contract.json"
    leaks = '"from": str(episode.record), "targets": [], "hint": [row[1] for row in future],'
    leaky = honest.replace('"op": "forecast",', f'"op": "forecast", {leaks}')
    (task / "scoring.py").write_text(leaky)
    digests = [hashlib.sha256(text.encode()).hexdigest() for text in [honest, leaky]]
    contract.write_text(contract.read_text().replace(*digests))
    assert lab("run", task).status == 0
    assert found(lab, *private) == [
        (1, "$.targets", "field_name"),
        (1, "$.from", "resource_path"),
        (9, "$.hint[7]", "private_values"),
    ]
    told = lab("audit", "lint", "last").stdout
    assert (
        'call 1, $.from: resource_path: has "/task/resources/search/co2.csv" (in 5 calls)' in told
    )


def test_each_finding_has_its_call_and_path(own_lab):
    run(
        own_lab,
        {"x": array([[1, 2], [3, 4]]), "unit": "km/h", "sha": "ab12" * 16, "none": array([])},
        {"rows": [{"x": 1}, {"trueLabel": 2}]},
        {"a": ["/home/ada/data"], "b": "see /task/task.md", "scan 7.png": 1},
        {"c": f"{own_lab.path}/task-1/notes", "d": ["\ud800 answers.npy"]},
        {"bare": array(ANSWERS)["data"], "half": array([1], shape=None)},
        {"short": array([1, 2], shape=[3]), "cut": array([1], data="AAAAAAAA8D")},
    )
    assert found(own_lab) == [
        (2, "$.rows[1].trueLabel", "field_name"),
        (3, "$.a[0]", "host_path"),
        (3, '$["scan 7.png"]', "file_name"),
        (3, "$.b", "task_path"),
        (4, "$.d[0]", "file_name"),
        (4, "$.c", "task_path"),
        (5, "$.half.data", "base64_undeclared"),
        (5, "$.bare", "base64_undeclared"),
        (6, "$.short.data", "base64_length"),
        (6, "$.cut.data", "base64_length"),
    ]
    assert found(own_lab, "--allow", "trueLabel") == found(own_lab)[1:]


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def test_private_values_are_found_however_they_are_saved_and_sent(own_lab):
    run(
        own_lab,
        {"other": [it + 0.001 for it in ANSWERS], "few": ANSWERS[:7]},
        {"list": ANSWERS[5:20]},
        {"cast": array(ANSWERS, "float32")},
        {"pairs": [[index % 3, value] for index, value in enumerate(ANSWERS)]},
        {"text": ", ".join(map(str, ANSWERS))},
        *({"one": value, "noise": 0} for value in ANSWERS[:8]),
    )
    rows = list(enumerate(ANSWERS))
    saved = {
        "plain.csv": "id,y\n" + "".join(f"{n},{y:.4f}\n" for n, y in rows),
        "excel.csv": "\ufeffAnswers\r\n"
        + "".join(f'"a; {n}";{y}\r\n' for n, y in rows).replace(".", ","),
        "aligned.txt": "".join(f"{n:4} {y:16.8e}\n" for n, y in rows),
        "records.json": json.dumps([{"id": n, "y": y} for n, y in rows], indent=1),
        "records.jsonl": "".join(json.dumps({"id": n, "y": y}) + "\n" for n, y in rows),
        "matrix.npy": npy(np.array(rows)),
    }
    for name, content in saved.items():
        assert [it[:2] for it in found(own_lab, "--private", own_lab.write(name, content))] == [
            (2, "$.list[7]"),
            (3, "$.cast.data"),
            (4, "$.pairs[7][1]"),
            (5, "$.text"),
            (13, "$.one"),
        ], name


def test_shuffled_measurements_are_found_and_shared_levels_or_times_are_not(own_lab):
    chance = random.Random(3)
    levels = [it / 255 for it in chance.sample(range(256), 12)]
    rows = [(2000 + n / 12, chance.choice(levels), y) for n, y in enumerate(ANSWERS)]
    private = own_lab.write("rows.json", json.dumps(rows))
    times, _, answers = zip(*chance.sample(rows, len(rows)), strict=True)
    run(own_lab, {"times": times, "pixels": chance.choices(levels, k=2000)}, {"hint": answers})
    assert found(own_lab, "--private", private) == [(2, "$.hint[10]", "private_values")]


def test_classes_take_a_longer_run_so_that_chance_is_no_finding(own_lab):
    chance = random.Random(2).choices(range(10), k=20_000)
    run(own_lab, {"pixels": chance, "few": CLASSES[:12]}, {"hint": array(CLASSES[50:100], "uint8")})
    private = own_lab.write("classes.npy", npy(CLASSES))
    assert found(own_lab, "--private", private) == [(2, "$.hint.data", "private_values")]


@pytest.mark.parametrize(
    ("request_", "policy", "private", "unread"),
    [
        (
            {},
            "payloads.run_mib = 0",
            None,
            "2 request(s), from call 0 on, were past the policy's budget",
        ),
        ({"x": array([1], encoding="zlib+base64")}, "", None, "call 1, $.x.data: the dtype"),
        ({}, "", b"PK\3\4\0\0", "is neither a table, JSON nor an .npy"),
        ({}, "", b"1\n2\n3\n", "has no run of values so long"),
    ],
)
def test_what_was_not_read_is_not_clean(own_lab, request_, policy, private, unread):
    run(own_lab, request_, policy=policy)
    flags = ["--private", own_lab.write("private", private)] if private else []
    result = lint(own_lab, *flags)
    assert not result["clean"] and not result["findings"]
    assert unread in result["unread"][0]
    assert "Clean" not in own_lab("audit", "lint", "last", *flags).stdout


def test_a_bad_private_path_is_refused_and_findings_stay_text(own_lab):
    run(own_lab, {"\x1b[2J\x9b\u202e label": "/home/\x1b]0;x\x07"})
    told = own_lab("audit", "lint", "last").stdout
    assert "2 finding(s)" in told and told.replace("\n", "").isprintable()

    with (own_lab.path / "huge").open("wb") as huge:
        huge.truncate((64 << 20) + 1)
    for path, why in [("absent", "cannot be read"), ("huge", "past the limit")]:
        ran = own_lab("audit", "lint", "last", "--private", path)
        assert ran.status == 2 and why in ran.stderr


@pytest.mark.parametrize("save", ["savez", "savez_compressed"])
def test_private_values_are_read_from_an_npz(own_lab, save):
    import numpy

    def script(candidate):
        import json

        candidate.reset()
        with open("/task/sent.json") as file:
            candidate.call(values=json.load(file))

    answers, others = numpy.random.default_rng(1).normal(size=(2, 64))
    getattr(numpy, save)(own_lab.path / "data.npz", ids=numpy.arange(3), answers=answers)
    for sent, rules in [(answers, ["private_values"]), (others, [])]:
        own_lab.run(script, files={"sent.json": str(sent.tolist())})
        lint = own_lab("audit", "lint", "last", "--private", "data.npz", "--json").record
        assert ([it["rule"] for it in lint["findings"]], lint["unread"]) == (rules, [])


def test_what_is_past_the_budget_names_the_setting(own_lab):
    ran = own_lab("run", own_lab.task(), "--policy", own_lab.policy("payloads.run_mib = 0"))
    said = [ran, *(own_lab("audit", command, "last") for command in ("lint", "replay", "show"))]
    assert all("payloads.run_mib" in it.stdout for it in said)
