"""An auditor is told who signed, and is handed nothing that was not meant for them."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import tarfile

import pytest
from blake3 import blake3

from support.auditing import Unpacked, key, pem, public
from support.lab import ROOT, need
from support.planes import code, task

UNKNOWN_KEY = key(7)


@pytest.fixture
def attempt(own_lab):
    """An eligible attempt, which is packed in honest.pack."""
    path = task(own_lab)
    own_lab("run", path)
    record = own_lab("final", path, path / "program_0", "--json").record
    assert own_lab("audit", "pack", record["run_id"], "--out", "honest.pack").status == 0
    return record


def forged(lab):
    """The pack with a score of 99, and every digest of the score made to agree."""
    pack, metrics = Unpacked(lab.path / "honest.pack"), b'{"combined_score": 99}'
    pack["results/metrics.json"] = metrics

    def edit(entries):
        verdict, digest = entries[-1]["verdict"], hashlib.sha256()
        payload = {"digest": f"blake3:{blake3(metrics).hexdigest()}", "bytes": len(metrics)}
        verdict["results"]["metrics.json"].update(payload)
        for name in sorted(verdict["results"]):
            content = pack[f"results/{name}"]
            digest.update(f"file\0{name}\0{len(content)}\0".encode() + content)
        verdict["record"]["metrics"] = json.loads(metrics)
        verdict["record"]["digests"]["results"] = f"sha256:{digest.hexdigest()}"

    return pack.forge(UNKNOWN_KEY, edit).write(lab.path / "forged.pack")


def report_data(lab, name):
    assert lab("audit", "report", name, "--out", "report.html").status == 0
    assert (lab.path / "report.html").stat().st_mode & 0o777 == 0o600
    return (lab.path / "report.html").read_text()


def test_an_unknown_signer_is_refused_until_it_is_trusted(own_lab, attempt):
    lab, pack = own_lab, forged(own_lab)
    assert lab("audit", "verify", "honest.pack").status == 0
    assert '"eligible":true' in report_data(lab, "honest.pack")
    for command in (["verify", pack], ["merge", pack], ["attest", pack, "--out", "score.json"]):
        ran = lab("audit", *command)
        said = ran.stdout + ran.stderr
        assert ran.status == 1 and "intact" in said and f"audit trust {public(UNKNOWN_KEY)}" in said
        assert "eligible" not in said and "OK" not in said

    shown = lab("audit", "show", pack).stdout
    assert f"{public(UNKNOWN_KEY)}, which is NOT trusted" in shown.splitlines()[1]
    assert "NOT eligible" in shown
    assert not lab("audit", "show", pack, "--json").record["publication"]["eligible"]
    page = report_data(lab, pack)
    assert public(UNKNOWN_KEY) in page and '"eligible":true' not in page

    assert lab("audit", "trust", public(UNKNOWN_KEY)).status == 0
    lines = lab("audit", "verify", pack, "--json").records
    assert [line["signer_is"] for line in lines] == ["store", "trusted"]
    assert lab("audit", "show", pack, "--json").record["publication"]["eligible"]


def test_a_key_given_to_merge_counts_for_those_runs_alone(own_lab, attempt):
    lab, other = own_lab, ["--store", "other"]
    given = ["--key", lab.write("public.pem", lab("audit", "key", "--pem").stdout)]
    for source in ("honest.pack", lab.store):
        assert lab("audit", "merge", source, *other).status == 1
    assert lab("audit", "list", "--json", *other).records == []
    assert lab("audit", "merge", "honest.pack", *other, *given).status == 0
    assert lab("audit", "verify", "--json", *other).record["signer_is"] == "merged"
    assert lab("audit", "show", attempt["run_id"], "--json", *other).record == attempt
    assert lab("audit", "verify", "honest.pack", *other).status == 1


def test_a_policys_key_is_the_stores_own(own_lab):
    lab = own_lab
    policy = f"signing_key = '{lab.write('lab.pem', pem(key(3)))}'"
    assert lab.run(policy=policy).status == lab("audit", "pack", "last", "-o", "a.pack").status == 0
    for arguments in ([], ["a.pack"], ["a.pack", "--store", "new", "--policy", lab.policy(policy)]):
        assert lab("audit", "verify", *arguments, "--json").record["signer_is"] == "store"
    assert lab("audit", "verify", "a.pack", "--store", "new").status == 1


def test_an_attempts_pack_needs_its_search_run(own_lab, attempt):
    lab, search = own_lab, attempt["attempt"]["search_run"]
    pack = Unpacked(lab.path / "honest.pack")
    assert [run["run_id"] for run in pack.list["runs"]] == [search, attempt["run_id"]]
    del pack.list["runs"][0]
    pack.files = {name: content for name, content in pack.files.items() if search not in name}
    pack.forge(UNKNOWN_KEY).write(lab.path / "short.pack")
    ran = lab("audit", "verify", "short.pack", "--key", public(UNKNOWN_KEY))
    assert ran.status == 1 and f"the search run {search} is missing" in ran.stdout


def test_secrets_stay_out_of_the_snapshot_and_the_pack_says_what_it_holds(own_lab):
    lab, secrets = own_lab, [".env", ".git", ".netrc", "src/.env.local", "src/.ssh"]
    lab.write("mine/src/program.py", code(1))
    for name in [
        ".env",
        ".git/config",
        ".netrc",
        "src/.env.local",
        "src/.ssh/id_ed25519",
    ]:
        lab.write(f"mine/{name}", "MARKED")
    (lab.path / "mine/.git/link").symlink_to("/")
    lab.write("mine/.settings", "harmless")
    path = task(lab, files={"loose.txt": "MARKED", "helpers/.env": "MARKED", "loose.py": "X = 1"})
    assert lab("sync", path).status == 0
    key = lab.write("mine/src/id_rsa", "MARKED")
    refused = lab("run", path, "mine")
    assert refused.status == 2 and "src/id_rsa" in refused.stderr
    assert "named like a secret" in refused.stderr
    key.unlink()
    key = lab.write("mine/src/prod.env", "STEPS=5\nDB_PASSWORD=MARKED\n")
    refused = lab("run", path, "mine")
    assert refused.status == 2 and "src/prod.env: line 2 seems to hold a key" in refused.stderr
    key.unlink()
    assert ", ".join(secrets) in lab("run", path, "mine").stdout
    assert lab("audit", "show", "last", "--json").record["left_out"] == secrets

    listed = lab("audit", "pack", "last", "--out", "a.pack").stdout
    assert b"MARKED" not in (lab.path / "a.pack").read_bytes()
    assert "MARKED" not in report_data(lab, "last")
    with tarfile.open(lab.path / "a.pack") as pack:
        names = {it.name.split("/", 2)[-1] for it in pack if it.isfile() and "/" in it.name}
    assert {"program/.settings", "task/loose.py", "task/task.md"} <= names
    files = {line.split()[-1] for line in listed.splitlines()[4:] if "digest only" not in line}
    assert files == names - {"chain.txt", "payloads.jsonl"}


@pytest.mark.parametrize(
    "command",
    [["run", "task"], ["wrap", "task/evaluate.py", "--results_dir", "out", "--program_path"]],
    ids=["simple", "wrap"],
)
def test_only_code_is_kept_of_the_files_beside_an_evaluator(own_lab, command):
    lab = own_lab
    for name in (
        "id_rsa",
        "credentials.json",
        "config.yaml",
        "answers.csv",
        "run.sh",
        "secrets.py",
    ):
        lab.write(f"task/{name}", "# MARKED")
    key = "sk-" + "MARKED1" * 6
    lab.write("task/run_search.py", f"client = Client({key!r})")
    lab.write("task/rules.py", "SCORE = 1.0  # KEPT")
    text = "import rules\ndef evaluate(*_):\n    open(__file__[:-11] + 'config.yaml')\n"
    lab.write("task/evaluate.py", text + "    return {'combined_score': rules.SCORE}\n")
    ran = lab(*command, lab.write("main.py", "x = 1"))
    assert ran.status == 0, ran.stderr
    packed = lab("audit", "pack", "last", "--out", "a.pack")
    assert packed.status == 0 and "digest only  task/config.yaml" in packed.stdout
    assert lab("audit", "verify", "a.pack").status == 0
    stored = b"".join(it.read_bytes() for it in lab.store.rglob("*") if it.is_file())
    for kept in (stored, (lab.path / "a.pack").read_bytes(), report_data(lab, "last").encode()):
        assert b"KEPT" in kept and b"config.yaml" in kept and b"MARKED" not in kept
    if command[0] == "wrap":
        assert "digest only  task/run_search.py" in packed.stdout
        ran = lab(*command, "main.py", "--share", "task/credentials.json")
        assert ran.status == 2 and "named like a secret" in ran.stderr
        assert lab(*command, "main.py", "--share", "task/answers.csv").status == 0
        for given in ([*command, "main.py"], [*command[:2], "--shim", "shim.py"]):
            ran = lab(*given, "--share", "task/run_search.py")
            assert ran.status == 2 and "run_search.py: line 1 seems to hold a key" in ran.stderr
        lab.write("cfg/params.env", "5")
        lab.write("cfg/.git/config", "")
        lab.write("reads.py", "assert open('cfg/params.env').read() == '5'")
        assert lab(*command, "reads.py", "--share", "cfg").status == 0
        assert lab("audit", "show", "last", "--json").record["left_out"] == ["src/cfg/.git"]
        lab.write("cfg/deep/secrets.json", "{}")
        ran = lab(*command, "reads.py", "--share", "cfg")
        assert ran.status == 2 and "cfg/deep/secrets.json" in ran.stderr


@pytest.mark.parametrize(
    ("where", "place"),
    [
        ("program", "line 2 of program/src/candidate.py"),
        ("log", "line 1 of evaluator.log"),
        ("call", "the request of call "),
        ("keywords", " of task/"),
        ("metrics", "the verdict"),
        ("nowhere", None),
    ],
)
def test_a_key_stops_a_pack_and_is_left_out_of_a_report(own_lab, where, place):
    lab, secret = own_lab, "sk-" + "MARKED1" * 6

    def at(name):
        return secret if name == where else "harmless"

    # The evaluator's own text must not show the key, or the store would not keep that file.
    lab.write("task/settings.json", json.dumps({it: at(it) for it in ("log", "call", "metrics")}))
    lab.write(
        "task/evaluate.py",
        """import json, runpy
def evaluate(path, word):
    settings = json.load(open(__file__[:-11] + "settings.json"))
    print(settings["log"])
    size = runpy.run_path(path)["size"]("SHOWN\\n" + settings["call"])
    return {"combined_score": size, settings["metrics"]: 1}
""",
    )
    lab.write("main.py", f"def size(text): return len(text)\nKEY = {at('program')!r}\n")
    keywords = json.dumps({"word": at("keywords")})
    command = ["wrap", "task/evaluate.py", "--program_path", "main.py", "--results_dir", "out"]
    ran = lab(*command, "--evaluator-keywords", keywords)
    assert ran.status == 0, ran.stderr

    page = report_data(lab, "last")
    assert "MARKED" not in page and "SHOWN" in page
    assert ("⟨a key was left out⟩" in page) == bool(place)
    packed = lab("audit", "pack", "last", "--out", "a.pack")
    if place:
        assert packed.status == 2 and place in packed.stderr and "MARKED" not in packed.stderr
        assert not (lab.path / "a.pack").exists()
        packed = lab("audit", "pack", "last", "--out", "a.pack", "--allow-keys")
    assert packed.status == 0 and lab("audit", "verify", "a.pack").status == 0
    assert (b"MARKED" in (lab.path / "a.pack").read_bytes()) == bool(place)


@pytest.fixture
def attested(own_lab):
    """A program with its attestation in score.json, the key in public.pem, and a changed score."""
    lab, program = own_lab, own_lab.write("my_program.py", code(0.5))
    lab("run", task(lab), program)
    assert lab("audit", "attest", "last", "--out", "score.json").status == 0
    lab.write("public.pem", lab("audit", "key", "--pem").stdout)
    envelope = json.loads((lab.path / "score.json").read_text())
    statement = json.loads(base64.b64decode(envelope["payload"]))
    assert statement["subject"][0]["digest"]["sha256"] == sha256(program)
    assert statement["predicate"]["score"] == 0.5
    changed = base64.b64decode(envelope["payload"]).replace(b'"score":0.5', b'"score":0.9')
    return json.dumps({**envelope, "payload": base64.b64encode(changed).decode()})


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def follows_the_manual(lab, heading, path=os.environ["PATH"]):
    section = (ROOT / "docs/attest.md").read_text().split(heading)[1]
    script = section.split("```sh")[1].split("```")[0]
    environment = {"PATH": path, "HOME": str(lab.path)}
    return subprocess.run(["sh", "-ec", script], cwd=lab.path, env=environment).returncode == 0


def test_openssl_checks_an_attestation(own_lab, attested):
    need("openssl", shutil.which("openssl"))
    need("jq", shutil.which("jq"))
    assert follows_the_manual(own_lab, "## With OpenSSL")
    own_lab.write("score.json", attested)
    assert not follows_the_manual(own_lab, "## With OpenSSL")


def test_cosign_checks_an_attestation(own_lab, attested):
    cosign = os.environ.get("PARLATORY_COSIGN") or shutil.which("cosign")
    need("cosign", cosign)
    path = f"{os.path.dirname(cosign)}:{os.environ['PATH']}"
    assert follows_the_manual(own_lab, "## With cosign", path)
    for name, text in [("my_program.py", code(0.6)), ("score.json", attested)]:
        before = (own_lab.path / name).read_text()
        own_lab.write(name, text)
        assert not follows_the_manual(own_lab, "## With cosign", path)
        own_lab.write(name, before)


def test_a_wrapped_runs_subject_is_its_own_program_and_a_failure_has_none(own_lab):
    lab = own_lab
    folder = shutil.copytree(ROOT / "resources/wrap", lab.path / "wrap")
    paths = ["--program_path", folder / "initial.py", "--results_dir", "results"]
    assert lab("wrap", folder / "evaluator.py", *paths).status == 0
    assert lab("audit", "attest", "last", "--out", "score.json").status == 0
    payload = json.loads((lab.path / "score.json").read_text())["payload"]
    subject = json.loads(base64.b64decode(payload))["subject"][0]
    assert subject["digest"]["sha256"] == sha256(folder / "initial.py")

    lab.run(max_candidate_rpc_calls=1)
    ran = lab("audit", "attest", "last", "--out", "score.json")
    assert ran.status == 2 and "has no score" in ran.stderr
