"""`audit report`, as headless Chromium shows it."""

import math
import shutil
import statistics
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pytest

from support.browser import chromium
from support.kernels import BBO, EXAMPLES, HONEST, bundle, score, table
from support.lab import EXAMPLE, wait_for
from support.toolchains import need_toolchains

pytestmark = pytest.mark.xdist_group("browser")

HOSTILE = "</script><img src=x onerror=alert(1)><!-- {data}{scripts} \x1b[2J\u202e"
SHOWN = r"</script><img src=x onerror=alert(1)><!-- {data}{scripts} \u{1b}[2J\u{202e}"
# How many pixels of each canvas are about the colour of a fault.
RED = """[...document.querySelectorAll("canvas")].map((canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 == 0 && red > 190 && data[at + 1] < 60).length;
})"""


@pytest.fixture(scope="module")
def page():
    with chromium() as page:
        yield page


def report(lab, *arguments):
    ran = lab("audit", "report", *arguments, "--json")
    assert ran.status == 0, ran.stderr
    return lab.path / ran.record["report"]


@pytest.mark.slow
def test_a_run_shows_its_verdict_timeline_transcript_source_and_logs(own_lab, page):
    record = own_lab("run", EXAMPLE, EXAMPLE / "programs/crashes", "--json").record
    [fault] = record["faults"]
    page.open(report(own_lab, "last"))
    assert "completed" in page.text("#title")
    assert f"combined_score\n{record['metrics']['combined_score']:.6g}" in page.text(".tile")
    assert f"signal in episode {fault['episode']} (seed {fault['seed']})" in page.text("summary")
    assert page.texts("h2")[0].startswith("Timeline")
    assert [count > 0 for count in page(RED)] == [True] * 3

    # The middle of five bars is the episode of 2005.
    page.point("canvas", index=2, across=0.54)
    assert page.text("#tip").startswith("episode 2, seed 2005, 2 calls")
    page.click("canvas", index=2, across=0.54)
    assert "Episode 2." in page.text("#call")

    page.search("1995.042")
    assert page.text("[role=status]") == "1 of 10 calls" and page.text("mark") == "1995.042"
    page.click(".row")
    assert "[336.56, 337.29, 337.88, ⟨192 numbers from" in page.text("#call")

    enforced = page.tab("enforced")
    assert record["transcript_head"] in enforced and record["digests"]["program"] in enforced
    assert ", ".join(record["enforced"]["candidate"]["namespaces"]) in enforced
    assert (EXAMPLE / "programs/crashes/src/program.py").read_text().strip() in page.tab("program")
    assert "1995: score" in page.tab("logs") and "candidate.log" in page.text()
    assert "worst_episode_score" in page.tab("results")
    assert "The search plane" in page.tab("evaluator")


def test_a_failed_build_shows_its_toolchain_source_and_message(own_lab, page):
    lab = own_lab
    need_toolchains(lab, "c")
    program = lab.write("broken.c", "int main(void) { return nonesuch; }")
    record = lab("run", lab.task(), program, "--json").record
    page.open(report(lab, "last"))
    assert "the build exited with status 1" in page.text()
    assert record["runtimes"]["candidate"]["toolchain"]["version"] in page.tab("enforced")
    assert program.read_text() in page.tab("program")
    assert "nonesuch" in page.tab("logs")


def test_candidate_text_stays_text_in_the_page_and_the_terminal(own_lab, page):
    def dies_of_the_reply(candidate):
        candidate.reset()
        print(candidate.attempt())
        candidate.call()

    def hostile(request):
        text = globals()["TEXT"]
        print(text)
        if request["op"] == "call":
            raise ValueError(text)
        return {text: text}

    program = own_lab.program(hostile, prelude=f"TEXT = '{HOSTILE}'")
    program = program.rename(program.with_name("<img src=x>\x1b[2J.py"))
    told = own_lab("run", own_lab.task(dies_of_the_reply), program)
    for ran in [told, own_lab("audit", "show", "last")]:
        assert (ran.stdout + ran.stderr).replace("\n", "").isprintable()

    page.open(report(own_lab, "last"))
    assert "the candidate is to blame" in page.text(".notice") and SHOWN in page.text(".notice")
    for view, times in {"overview": 2, "transcript": 0, "program": 1, "logs": 4}.items():
        text = page.tab(view)
        assert text.count(SHOWN) >= times and "<img src=x onerror" in text, view
        assert "\x1b" not in page.text("body") and "\u202e" not in page.text("body")
        assert page.texts("img") == []

    page.open(report(own_lab))
    page.click(".row", index=1)
    assert r"<img src=x>\u{1b}[2J.py" in page.text(".row") and SHOWN in page.text("pre")
    assert page.texts("img") == []


def test_the_page_can_neither_fetch_nor_make_markup(own_lab, page):
    own_lab.run()
    page.open(report(own_lab, "last"))
    attempt = "(async () => {{ try {{ await ({}); }} catch (error) {{ return error.name; }} }})()"
    assert page(attempt.format("document.body.textContent = 'text'")) is None
    assert page(attempt.format("document.body.innerHTML = '<b>'")) == "TypeError"
    assert page(attempt.format("fetch('data:,text')")) == "TypeError"
    assert "Content Security Policy" in str(page.complaints)


@pytest.mark.slow
def test_a_long_transcript_is_searched_whole_and_drawn_a_screen_at_a_time(own_lab, page):
    def many(candidate):
        candidate.reset()
        for number in range(1, 5000):
            candidate.call(number=f"#{number}#")

    own_lab.run(many)
    page.open(report(own_lab, "last"))
    page.tab("transcript")
    page("document.querySelector('.rows').scrollTop = 1e9")
    page.settle()
    assert len(page.texts(".row")) <= 80 and "#4999#" in page.texts(".row")[-1]
    page.search("#2500#")
    assert page.text("[role=status]") == "1 of 5,000 calls"


def test_what_was_not_kept_is_said_to_be_missing(own_lab, page):
    ran = own_lab.run(policy="payloads.run_mib = 0")
    shutil.rmtree(ran.directory)
    page.open(report(own_lab, "last"))
    assert "4 requests and replies were past the policy's budget" in page.text(".notice")
    assert "only its digest was kept" in page.tab("transcript")
    assert "its content was not kept" in page.tab("logs")


@pytest.mark.slow
def test_a_store_shows_its_best_run_and_nothing_sealed(own_lab, page):
    programs = [EXAMPLE / name for name in ["programs/seasonal", "program_0", "programs/crashes"]]
    records = own_lab("run", EXAMPLE, *programs, "--json").records
    own_lab.run()
    before = report(own_lab).read_bytes()
    sealed = own_lab("kernel", "benchmark", HONEST, *BBO, "--split", "test", "--json")
    assert sealed.status == own_lab("final", EXAMPLE, programs[0]).status == 0
    assert report(own_lab).read_bytes() == before

    page.open(report(own_lab))
    page("var labels = []; CanvasRenderingContext2D.prototype.fillText = (it) => labels.push(it)")
    page.click(".row", index=1)
    times = [label for label in page("labels") if ":" in str(label)]
    assert times and all(one != following for one, following in pairwise(times))
    best = max(record["metrics"]["combined_score"] for record in records if record["correct"])
    assert f"{best:.6g}\n{programs[0]}" in page.texts(".row")[1]
    assert len(page.texts(".row")) == 2 + 3
    assert "Best score over time" in page.text() and page(RED)[0] > 0


@pytest.mark.slow
def test_a_final_run_shows_every_attempt_from_the_store_and_from_its_pack(own_lab, page):
    def naps(request):
        import os
        import time

        time.sleep(int(os.environ.get("NAP", 0)))

    program, nap = own_lab.program(naps), own_lab.policy("candidate.environment.NAP = '600'")
    process = own_lab.start("final", EXAMPLE, program, "--out", "first", "--policy", nap)
    wait_for((own_lab.path / "first/invocation.json").exists, "the attempt to be spent")
    process.kill()
    own_lab.finish(process)
    second = own_lab("final", EXAMPLE, "--again", "--reason", "the power failed", "--json").record
    [first] = second["attempt"]["earlier_attempts"]
    assert own_lab("audit", "pack", second["run_id"], "--out", "final.pack").status == 0

    reports = [report(own_lab, run, "--out", f"{run}.html") for run in [first, second["run_id"]]]
    shutil.rmtree(own_lab.store)
    for path in [*reports, report(own_lab, "final.pack")]:
        assert path.stat().st_mode & 0o077 == 0
        page.open(path)
        assert "sealed" in page.text("#title") and "Not eligible for publication" in page.text()
        _, one, two = page.texts("tr")
        assert first[:10] in one and "interrupted" in one
        assert second["run_id"][:10] in two and "the power failed" in two
    assert "failed: 'the reply must be" in page.tab("logs")


@pytest.mark.slow
def test_an_earlier_attempt_of_another_store_ends_eligibility(own_lab, page):
    program = EXAMPLE / "program_0"
    first = own_lab("final", EXAMPLE, program, "--store", "other", "--json").record["run_id"]
    own_lab("run", EXAMPLE)
    second = own_lab("final", EXAMPLE, program, "--json").record["run_id"]
    page.open(report(own_lab, second))
    assert page.text(".notice") == "Eligible for publication"
    own_lab.trust("other")
    own_lab("audit", "merge", "other")
    page.open(report(own_lab, second))
    assert "Not eligible" in page.text(".notice") and first in page.text(".notice")


def drawn(page):
    return page("JSON.parse(document.getElementById('data').textContent).kernel")


@pytest.mark.slow
def test_a_kernel_run_shows_the_predictions_that_were_scored(own_lab, page):
    options = ["--benchmark", "greenhouse", "--episodes-per-family", 1]
    record = score(own_lab, EXAMPLES / "trend_and_season.py", *options).record
    page.open(report(own_lab, "last"))
    text, figures = page.tab("kernel"), drawn(page)
    assert "targets lie in the band" in text and "randomized_psd" in text
    assert len(page.texts("canvas")) == 4

    normal = statistics.NormalDist()
    scored = {episode["task"]: episode for episode in record["metadata"]["tasks"]}
    assert [episode["name"] for episode in figures["predictions"]] == list(scored)
    for episode in figures["predictions"]:
        losses = [
            -math.log(
                statistics.NormalDist(mean, (upper - mean) / normal.inv_cdf(0.975)).pdf(truth)
            )
            for mean, upper, truth in map(
                itemgetter("mean", "upper", "truth"), episode["predicted"]
            )
        ]
        assert statistics.mean(losses) == pytest.approx(scored[episode["name"]]["nlpd"], abs=1e-3)

    baselines = [
        it for it in score(own_lab, *options).records if it["metadata"]["origin"] == "baseline"
    ]
    best = max(baselines, key=itemgetter("score"))["metadata"]
    theirs = {episode["task"]: episode["crps"] for episode in best["tasks"]}
    assert best["candidate_name"] in text
    assert {it["name"]: (it["ours"], it["theirs"]) for it in figures["comparison"]["episodes"]} == {
        name: (episode["crps"], theirs[name]) for name, episode in scored.items()
    }
    assert "def closure_tree" in page.tab("program")


def test_the_heat_map_is_the_kernels_matrix(own_lab, page):
    data = table(own_lab)
    assert score(own_lab, bundle(own_lab, "linear"), "--data", data, "--no-scale").status == 0
    page.open(report(own_lab, "last"))
    assert "5 rows from 15 others" in page.tab("kernel")
    x = np.loadtxt(data, delimiter=",", skiprows=1)[:, :2]
    assert np.allclose(drawn(page)["matrix"]["rows"], x @ x.T)
    page.point(".square canvas", across=0.95, down=0.04)
    assert page.text("#tip") == "k(0, 19) = 0"


def test_a_report_replaces_only_a_report_and_stays_out_of_tasks(lab):
    lab.run()
    path = report(lab, "last", "--out", "page.html")
    assert report(lab, "--out", "page.html") == path
    notes = lab.write("notes.txt", "mine")
    for out, why in [
        (notes, "is not a report"),
        (lab.path, "is not a report"),
        ("absent/page.html", "cannot be written"),
        ("task-1/resources/page.html", "among a task's files"),
    ]:
        ran = lab("audit", "report", "last", "--out", out)
        assert ran.status == 2 and why in ran.stderr
    assert notes.read_text() == "mine"
