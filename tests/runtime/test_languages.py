"""Programs in other languages: building and starting them, and what becomes of their runs."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import planes
from support.lab import ROOT, need
from support.toolchains import DEEP, answering, need_toolchains

SCORE = r'"{\"score\": %s, \"correct\": true}"'


def run(lab, program, *flags, **task):
    return lab("run", lab.task(**task), program, "--json", *flags)


def documented_row():
    """The policy with which the manual adds R."""
    text = (ROOT / "docs/languages.md").read_text()
    return re.search(r"```toml\n(\[languages\.r\].*?)```", text, re.DOTALL)[1]


@pytest.mark.parametrize(
    "language",
    ["c", "shell", "javascript"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ["cpp", "rust", "go", "java"]],
)
def test_each_language_is_built_once_and_recurses_with_and_without_a_cgroup(own_lab, language):
    lab = own_lab
    need_toolchains(lab, language)
    program = lab.write(*DEEP[language])
    first = run(lab, program, "-v")
    again = run(lab, program, "-v", "--policy", lab.policy('layers.cgroup = "off"'))
    assert first.value == again.value == 1_000_000
    runtime = first.record["runtimes"]["candidate"]
    assert runtime == again.record["runtimes"]["candidate"]
    assert runtime["language"] == language and re.search(r"\d\.\d", runtime["toolchain"]["version"])
    is_built = language not in ["shell", "javascript"]
    assert bool(runtime["build"]) == ("building" in first.stderr) == is_built
    assert "building" not in again.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "files"),
    [
        (
            "c",
            {
                "solve.c": answering("answer()", '#include "lib/answer.h"'),
                "lib/answer.h": "const char *answer(void);",
                "lib/-o answer.c": 'const char *answer(void) { return "7"; }',
                "._solve.c": "\0\5\26\7",
                ".parlatory-build/program": "left by its author",
            },
        ),
        (
            "java",
            {
                "src/app/Main.java": """package app;
                class Helper { static int main(int n) { return n; } }
                class Solver { public static void main(String a[]) {
                    java.util.Scanner in = new java.util.Scanner(System.in);
                    for (; in.hasNextLine(); in.nextLine()) System.out.println(util.Seven.VALUE);
                }}""",
                "src/util/Seven.java": """package util;
                    public class Seven { public static int VALUE = 7; }""",
            },
        ),
        (
            "go",
            {
                "go.mod": "module example.org/solver\n\ngo 1.18\n",
                "main.go": """package main
                    import ("bufio"; "fmt"; "os"; "example.org/solver/seven")
                    func main() {
                        for in := bufio.NewScanner(os.Stdin); in.Scan(); { fmt.Println(seven.V) }
                    }""",
                "seven/seven.go": "package seven\nconst V = 7\n",
            },
        ),
    ],
)
def test_a_directory_of_sources_needs_no_spec(lab, language, files):
    need_toolchains(lab, language)
    for name, text in files.items():
        lab.write(f"solver/{name}", text)
    assert run(lab, "solver").value == 7


@pytest.mark.slow
def test_a_policy_adds_a_language_that_a_pack_cannot(lab):
    need_toolchains(lab, "r")
    text = 'input <- file("stdin", "r")\nwhile (length(readLines(input, 1))) cat(7, "\\n")\n'
    program = lab.write("solve.R", text)
    refused = run(lab, program)
    assert refused.status == 2 and "add its language to the policy" in refused.stderr
    policy = lab.policy(documented_row())
    ran = run(lab, program, "--policy", policy)
    assert ran.value == 7 and ran.record["runtimes"]["candidate"]["language"] == "r"

    assert lab("audit", "pack", "last", "--out", "run.pack").status == 0
    without = lab("audit", "replay", "run.pack")
    assert without.status == 4 and "the policy has no [languages.r]" in without.stderr
    assert lab("audit", "replay", "run.pack", "--policy", policy).status == 0


def test_a_failed_build_is_the_candidates_and_has_the_compilers_message(lab):
    need_toolchains(lab, "c")
    lab.write("broken.c", "int main(void) {\n    return nonesuch;\n}\n")
    ran = run(lab, "broken.c")
    assert ran.verdict == (1, "failed", "candidate") and ran.record["rpc_calls"] == 0
    message = ran.record["runtimes"]["candidate"]["build_error"]
    for text in [ran.record["reason"], message, ran.log("candidate")]:
        assert re.search(r"program\.c:2:12: error: .*nonesuch", text), text
    assert "return nonesuch;" in lab("run", lab.task(), "broken.c").stdout
    assert lab("audit", "verify", "last").status == 0


@pytest.mark.each_user
def test_a_compiler_reads_no_file_of_the_task_or_the_user(lab):
    need_toolchains(lab, "c")
    task = lab.task(files={"resources/search/value.h": '"7"'})
    paths = [lab.write("shared/value.h", '"7"'), task / "resources/search/value.h"]
    names = [lab.write(f"{n}.c", answering(f'\n#include "{it}"\n')) for n, it in enumerate(paths)]

    def failures(*flags):
        records = lab("run", task, *names, "--json", "--jobs", 1, *flags).records
        return ["No such file" in (record["reason"] or "") for record in records]

    mounted = lab.policy(f'candidate.mounts = ["{lab.path}"]')
    assert failures("--policy", mounted) == [False, True]
    # Nor does the build that could read it stand in for one that cannot.
    assert failures() == [True, True]


@pytest.mark.parametrize(
    ("misdeed", "words"),
    [
        ("sleep 100", "took longer than its limit of 1 s"),
        ("head -c 200M /dev/zero | tail", "ran out of memory"),
        ('head -c 2M /dev/zero >"$output/big"', "No space left"),
        ('truncate -s 2M "$output/sparse"', "holds more than 1 MiB"),
        ('ln -s /etc/passwd "$output/link"', "is a symbolic link"),
        ("seq 1000000; exit 3", "exited with status 3"),
    ],
)
def test_a_build_is_bounded(lab, misdeed, words):
    policy = lab.policy("""
        [languages.made]
        extensions = ["made"]
        tools = ["bash"]
        build = '. "$entrypoint"'
        start = ["true"]
        build_seconds = 1
        build_memory_mib = 64
        build_output_mib = 1
    """)
    ran = run(lab, lab.write("program.made", misdeed), "--policy", policy)
    message = ran.record["runtimes"]["candidate"]["build_error"]
    assert ran.verdict == (1, "failed", "candidate")
    assert words in message and len(message) < 9000


def test_a_missing_or_broken_toolchain_is_the_hosts_failure(lab):
    need_toolchains(lab, "c", "shell")
    good, path = lab.write("good.c", answering('"7"')), lab.environment["PATH"]
    # A relative entry would let the working directory supply the compiler.
    lab.write("bin/gcc", f"#!/bin/sh\ntouch {lab.path}/ran\n").chmod(0o755)
    lab.environment["PATH"] = f"bin:{lab.path}/nothing"
    ran = run(lab, good)
    assert ran.status == 4 and "install the package gcc" in ran.stderr
    assert re.search(r"\nc +missing +.*package gcc", lab("doctor").stdout)
    assert not (lab.path / "ran").exists()

    lab.environment["PATH"] = path
    assert re.search(r"\nc +found +.*/gcc\)", lab("doctor").stdout)
    cannot_start = lab.policy('languages.shell.start = ["{tool}", "--nonesuch"]')
    ran = run(lab, lab.write(*DEEP["shell"]), "--policy", cannot_start)
    assert ran.verdict == (4, "failed", "host") and "--nonesuch" in ran.stderr

    # It breaks after its example's build has been stored.
    switch = lab.write("switch/state", "exit 0")
    policy = lab.policy(f"""
        [languages.c]
        paths = ["{switch.parent}"]
        build = 'sh {switch}; "$tool" -o "$output/program" "$@"'
    """)
    assert run(lab, good, "--policy", policy).value == 7
    switch.write_text("echo no linker; exit 1")
    ran = run(lab, lab.write("new.c", answering('"8"')), "--policy", policy)
    assert ran.verdict == (4, "failed", "host") and "no linker" in ran.stderr


@pytest.mark.each_user
def test_a_modules_toolchain_is_shown_without_what_lies_beside_it(lab):
    """A proxy in a private home leads to a prefix, whose tool needs LD_LIBRARY_PATH."""
    need_toolchains(lab, "shell")
    shown = [
        lab.write("opt/1.0/bin/tool", '#!/bin/bash\nexec bash "$@"\n'),
        lab.write("opt/1.0/libexec/part", ""),
        lab.write("opt/dependency/libpart.so.1", ""),
    ]
    unseen = ["opt/1.0/credentials", "opt/dependency/notes", ".proxy/credentials", "bin/mine"]
    unseen = [lab.write(name, "") for name in unseen]
    (lab.path / "opt/current").symlink_to("1.0")
    proxy = f"#!/bin/sh\ncat toolchain 2>/dev/null || echo {lab.path}/opt/current/bin/tool\n"
    for path in [shown[0], lab.write(".proxy/bin/tool", proxy)]:
        path.chmod(0o700)
    lab.write("toolchain", "/bin/false")
    lab.environment["PATH"] += f":{lab.path}/.proxy/bin"
    lab.environment["LD_LIBRARY_PATH"] = str(shown[2].parent)
    policy = lab.policy("languages.shell = { tools = ['tool'], locate = '$tool' }")
    paths = " ".join(map(str, shown + unseen))
    program = lab.write("look.sh", f'while read -r _; do echo \\"$(ls -U {paths})\\"; done')
    assert run(lab, program, "--policy", policy).value.split() == list(map(str, shown))


@pytest.mark.slow
def test_a_rust_project_does_not_choose_its_toolchain_or_see_cargos_files(own_lab):
    lab = own_lab
    need_toolchains(lab, "rust")
    for place in ["", "solver/"]:
        lab.write(f"{place}rust-toolchain.toml", '[toolchain]\npath = "/nonesuch"\n')
    lab.write("solver/Cargo.toml", '[package]\nname = "solver"\nedition = "2024"\n')
    lab.write("solver/src/cargo.rs", f'pub const HOME: &str = "{Path.home()}/.cargo";')
    main = """mod cargo; fn main() { for line in std::io::stdin().lines() {
        if let Ok(_) = line && true { println!("{}", std::path::Path::new(cargo::HOME).exists()) }
    }}"""
    lab.write("solver/src/main.rs", main)
    assert run(lab, "solver").value is False


def test_languages_rank_together_but_each_under_one_toolchain(own_lab):
    lab, task = own_lab, planes.task(own_lab)
    need_toolchains(lab, "c", "shell")
    lab.write("a.c", answering("SCORE", f"#ifndef SCORE\n#define SCORE {SCORE % 2}\n#endif"))
    lab.write("b.sh", f"while read -r _; do echo {SCORE % 3}; done")
    programs = ["a.c", "b.sh", planes.program(lab, "c.py", 1).name]
    other = ("--policy", lab.policy("""languages.c.build = '$tool -o $output/program "$@"'"""))

    def ids(*flags):
        records = lab("run", task, *programs, "--resume", "--json", *flags).records
        return {record["program"]: record["run_id"] for record in records}

    first, second = ids(), ids(*other)
    assert [name for name in programs if first[name] != second[name]] == ["a.c"]
    assert ids() == first
    for runs, flags in [(first, ()), (second, other)]:
        ranked = lab("rank", task, "--json", *flags)
        assert [it["run_id"] for it in ranked.records] == [
            runs[it] for it in ["b.sh", "a.c", "c.py"]
        ]
        assert "1 under another toolchain" in ranked.stderr


def test_a_built_program_is_hidden_frozen_attempted_and_replayed(own_lab):
    lab, task = own_lab, planes.task(own_lab)
    need_toolchains(lab, "c")
    lab.write("broken.c", "nonsense")
    refused = lab("final", task, "broken.c")
    assert refused.status == 2 and "does not build, so no attempt was spent" in refused.stderr

    before = lab("run", task, "--json").record["digests"]["evaluator"]
    program = lab.write(task / "mine.c", answering(SCORE % 5))
    shutil.copy(program, task / "copy.c")
    assert lab("run", task, program, "--json").record["digests"]["evaluator"] == before
    assert lab("freeze", task).status == 0
    program.unlink()
    final = lab("final", task, "--json").record
    assert final["metrics"] == {"combined_score": 5} and final["publication"]["eligible"]

    assert lab("audit", "pack", final["run_id"], "--out", "final.pack").status == 0
    assert lab("audit", "verify", "final.pack").status == 0
    replayed = lab("audit", "replay", "final.pack", "--store", "auditor", "--json").record
    assert replayed["same"] and replayed["notes"] == []
    assert lab("audit", "replay", final["run_id"], "--evaluator").status == 0
    assert "gcc" in lab("audit", "show", final["run_id"]).stdout


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("c.extension = ['h']", "did you mean languages.c.extensions?"),
        ("c.extensions = ['.h']", "write it without the dot"),
        ("c.extensions = ['py']", "an extension of python too"),
        ("c.start = 'program'", "languages.c.start: invalid type"),
        ("c.start = ['{binary}']", "{binary} is not a placeholder"),
        ("c.build_seconds = -1", "must be from 0.001"),
        ("c.tools = ['bin/gcc']", "is relative"),
        ("c.paths = ['/']", "cannot be mounted"),
        ("c = 1", "must be a table"),
        ("lua.tools = ['lua']", "languages.lua.start: is missing"),
        ("python.tools = ['python3']", "--python"),
    ],
)
def test_a_wrong_row_is_refused(own_lab, row, words):
    ran = own_lab("doctor", "--policy", own_lab.policy(f"languages.{row}"))
    assert ran.status == 2 and words in ran.stderr, ran.stderr


@pytest.mark.large
def test_condas_toolchains_work(own_lab):
    prefix = os.environ.get("PARLATORY_CONDA_TOOLCHAINS")
    need("conda-toolchains", prefix)
    own_lab.environment["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    for line in own_lab("doctor", "--languages", "--json").stdout.splitlines():
        found = json.loads(line)
        assert found["status"] == "works", found
        assert prefix in found["detail"] or found["language"] == "shell"
    for name, text in DEEP.values():
        assert run(own_lab, own_lab.write(name, text)).value == 1_000_000


def test_a_built_program_is_executed_as_a_process(lab):
    def script(candidate):
        done = candidate.proxy.execute("20", args=["22"])
        return done.stdout, done.returncode

    need_toolchains(lab, "c")
    text = """#include <stdio.h>
        #include <stdlib.h>
        int main(int count, char **words) {
            int n, read = scanf("%d", &n);
            return read + printf("%d", n + atoi(words[1]));
        }"""
    assert run(lab, lab.write("sum.c", text), script=script).value == ["42", 3]
