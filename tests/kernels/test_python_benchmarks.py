"""Benchmarks in Python, and `kernel check` with a broken benchmark for each of its checks."""

import pytest

from support.kernels import HONEST, STARTER, edit, example, from_csv, query, score, verdicts, visits

RECORD = (
    "        return dataset.record(candidate, lambda episode: self.measure(candidate, episode))\n"
)
GRAM = "        gram = self.executor.gram(candidate, np.vstack([episode.fit_x, episode.query_x]))\n"


def tampered(statement):
    """An edit to the ridge example that changes its record."""
    return RECORD, RECORD.replace("return", "r =") + f"        {statement}\n        return r\n"


def check(lab, benchmark):
    return lab("kernel", "check", benchmark, "--json")


@pytest.mark.slow
def test_the_template_goes_from_init_to_test(lab):
    assert lab("kernel", "init", "mine").status == 0
    edit(lab.path / "mine/benchmark.toml", "per_group = 2", "per_group = 1")
    assert set(verdicts(check(lab, "mine")).values()) == {"passed"}
    at = ["--benchmark", "mine", "--json"]
    assert lab("kernel", "score", "mine/starter.py", *at).record["metadata"]["task_count"] == 6
    assert lab("kernel", "select", *at).status == 0
    tested = lab("kernel", "benchmark", *at, "--split", "test").records
    assert {record["metadata"]["split"] for record in tested} == {"test"}


@pytest.mark.slow
def test_an_evaluator_scores_with_our_matrices_beside_its_own_baseline(lab):
    directory = example(lab, "ridge")
    assert set(verdicts(check(lab, directory)).values()) == {"passed"}
    record = score(lab, STARTER, "--benchmark", directory).record
    losses = [row["loss"] for row in record["metadata"]["tasks"]]
    assert -record["score"] == pytest.approx(sum(losses) / 5) and 0 < max(losses) < 0.3
    listed = lab("kernel", "archive", "--json").records
    origins = {row["name"]: row["origin"] for row in listed}
    assert (origins["quadratic"], origins["starter"]) == ("baseline", "discovered")
    [archive] = lab.store.glob("kernels/*/archive.sqlite")
    assert query(archive, "SELECT count(*) FROM evaluations") == [(len(listed),)]


@pytest.mark.each_user
def test_a_jail_has_the_files_of_its_split_and_no_others(lab):
    directory = example(lab, "waves")
    for split in ("train", "validation", "test", "unlisted"):
        lab.write(f"waves/data/{split}.txt", f"{split}-marker")
    lists = ["\nfiles = []", '\nfiles = ["data/train.txt"]']
    for split in ("validation", "test"):
        lists += [f"{split}_files = []", f'{split}_files = ["data/{split}.txt"]']
    edit(directory / "benchmark.toml", *lists)
    look = f"""
    import glob, os
    assert not os.path.exists({str(directory)!r})
    print([open(name).read() for name in sorted(glob.glob("/task/**/*.txt", recursive=True))])
    fitted = """
    edit(directory / "waves.py", "\n    fitted = ", look)
    at = [HONEST, "--benchmark", directory, "--follow", "--json"]
    assert "['train-marker']" in lab("kernel", "score", *at).stderr
    validation = lab("kernel", "benchmark", *at, "--split", "validation")
    assert "['train-marker', 'validation-marker']" in validation.stderr
    assert b"validation-marker" not in (lab.store / "audit.sqlite").read_bytes()


@pytest.mark.slow
def test_an_evaluator_can_take_the_episodes_of_a_csv_file(own_lab):
    directory = from_csv(own_lab, trials=1)
    own_lab.write(
        "visits/nearest.py",
        """import numpy as np
class Nearest:
    def __init__(self, executor, options):
        self.executor = executor
    def evaluate(self, candidate, dataset):
        def measure(e):
            gram = self.executor.gram(candidate, np.vstack([e.fit_x, e.query_x]))
            nearest = gram[len(e.fit_y):, :len(e.fit_y)].argmax(axis=1)
            return {"loss": np.abs(e.fit_y[nearest] - e.query_y).mean()}
        return dataset.record(candidate, measure)
""",
    )
    table = '[python]\nmodule = "nearest.py"\nevaluator = "Nearest"\n[splits]'
    edit(directory / "benchmark.toml", "[splits]", table, '"crps"\n', '"mae"\n')
    assert score(own_lab, HONEST, "--benchmark", directory).record["metadata"]["failed_tasks"] == 0
    assert verdicts(check(own_lab, directory))["query_targets_are_unseen"] == "warning"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (tampered("r.candidate_id = 'other'"), 'candidate_id is "other"'),
        (tampered("r.score = np.nan"), "score is not finite"),
        (tampered("r.metadata['raw_loss'] += 0.1"), "raw_loss is"),
        (tampered("del r.metadata['raw_loss']"), "missing field `raw_loss`"),
        (tampered("r.metadata['split'] = 'test'"), 'split is "test"'),
        (tampered("r.metadata['tasks'][0]['task'] = 'x'"), 'the episode "x" is unknown'),
        (tampered("r.metadata['tasks'].pop()"), "in neither tasks nor failures"),
        (tampered("r.metadata['failed_tasks'] = 1"), "failed_tasks is 1"),
        (tampered("r.metadata['protocol_version'] = 9"), "protocol_version is 9"),
        (tampered("r = None"), "must return an EvaluationRecord"),
        (tampered("1 / 0"), "ridge.py, line 28: 1 / 0"),
        (tampered("__import__('os')._exit(3)"), "Python ended early"),
        ((GRAM, GRAM + GRAM), "raise budget.matrices_per_episode"),
        (("y[:FITTED], x", "y[1:FITTED], x"), "episode 0 of train: each row of x needs one y"),
        (("y[:FITTED], x", "y[:FITTED] * np.nan, x"), "fit_y of episode 0 has a value"),
    ],
    ids=range(15),
)
def test_a_wrong_record_or_episode_is_the_benchmarks_fault(own_lab, changes, expected):
    directory = example(own_lab, "ridge")
    edit(directory / "ridge.py", *changes)
    ran = score(own_lab, HONEST, "--benchmark", directory)
    assert (ran.status, ran.stdout) == (2, "") and expected in ran.stderr


def test_a_benchmark_that_hangs_runs_out_of_its_budget(own_lab):
    directory = example(own_lab, "waves")
    edit(directory / "benchmark.toml", "run_seconds = 600", "run_seconds = 1")
    edit(directory / "waves.py", "    fitted = ", "    __import__('time').sleep(60)\n    fitted = ")
    ran = score(own_lab, HONEST, "--benchmark", directory)
    assert ran.status == 2 and "wall clock of 1 s" in ran.stderr


SWALLOWED = f"""        try:
    {GRAM}        except RuntimeError:
            return {{"loss": 0.0}}
"""
ON_QUERIES = """        def left_out_error(ridge):
            predicted = gram[fitted:, :fitted] @ inverses[ridge] @ y
            return np.mean((predicted - episode.query_y) ** 2)

        ridge = min("""
SAME_DRAWS = ("split.rng(group, index)", "np.random.default_rng(0)", "float(group)", "1")
MANIFEST = "benchmark.toml"
# Each row is one broken benchmark: for each check that must fail, a file and its edit.
BROKEN = [
    {
        "episodes_reproduce": ("waves.py", "split.rng(group, index)", "np.random.default_rng()"),
        "terms_are_stated": (MANIFEST, "\nrevision =", "\n# revision ="),
    },
    {
        "splits_are_apart": ("waves.py", "split.groups", "['1.0', '1.3']"),
        "terms_are_stated": (MANIFEST, "\nrun_seconds =", "\n# run_seconds ="),
    },
    {
        "splits_are_apart": ("waves.py", *SAME_DRAWS),
        "failure_is_penalised": (MANIFEST, "penalty = 2.0", "penalty = 0"),
    },
    {
        "better_scores_higher": ("waves.py", "x[fitted:], y", "rng.permutation(x[fitted:]), y"),
        "bad_candidate_is_rejected": (MANIFEST, "dimensions = [2]", "dimensions = [3]"),
    },
    {"query_targets_are_unseen": ("waves.py", "x[:fitted], y[:fitted]", "x, y")},
    {
        "better_scores_higher": ("ridge.py", *tampered("r.score = -r.score")),
        "failure_is_penalised": ("ridge.py", GRAM, SWALLOWED),
        "query_targets_are_unseen": ("ridge.py", "        ridge = min(", ON_QUERIES),
    },
]


@pytest.mark.slow
@pytest.mark.parametrize("broken", BROKEN, ids="-".join)
def test_each_check_catches_a_broken_benchmark(own_lab, broken):
    files = {file for file, *_ in broken.values()}
    directory = example(own_lab, "ridge" if "ridge.py" in files else "waves")
    for file, *changes in broken.values():
        edit(directory / file, *changes)
    ran = check(own_lab, directory)
    assert ran.status == 1
    assert {key for key, verdict in verdicts(ran).items() if verdict == "failed"} == set(broken)


def test_a_patient_under_two_names_is_caught(own_lab):
    header, *rows = visits(patients=5).splitlines(keepends=True)
    twins = [f"q{row}" for row in rows]
    directory = from_csv(own_lab, "".join([header, *rows, *twins]))
    assert verdicts(check(own_lab, directory))["splits_are_apart"] == "failed"


@pytest.mark.parametrize(("copies", "verdict"), [(1, "passed"), (2, "warning")])
def test_rows_that_are_in_the_file_twice_get_a_warning(own_lab, copies, verdict):
    header, *rows = visits().splitlines(keepends=True)
    directory = from_csv(own_lab, "".join([header, *rows * copies]), ("--inputs", "dose,age"))
    ran = check(own_lab, directory)
    assert (ran.status, verdicts(ran)["splits_are_apart"]) == (0, verdict)
    assert ("are in train too" in ran.stdout) == (copies > 1)


@pytest.mark.parametrize("name", ["bbo", "greenhouse", "sine"])
def test_the_built_in_benchmarks_pass(own_lab, name):
    ran = check(own_lab, name)
    allowed = {"passed", "skipped"} if name == "sine" else {"passed"}
    assert ran.status == 0 and set(verdicts(ran).values()) == allowed, ran.stdout
