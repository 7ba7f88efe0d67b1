"""Each kind of Python runs in both jails as it does outside, and brings nothing else along."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.lab import need, source

SYSTEM_PYTHON = "/usr/bin/python3"
INNER = "int inner(void) { return 7; }"
OUTER = "int inner(void); int outer(void) { return 6 * inner(); }"


def look(modules, paths):
    import importlib
    import os
    import subprocess
    import sys

    child = [sys.executable, "-c", "import sys; print(sys.prefix, end='')"]
    return {
        "prefix": sys.prefix,
        "child's prefix": subprocess.check_output(child, text=True),
        "base": sys.base_prefix,
        "version": sys.version,
        "modules": {name: importlib.import_module(name).__version__ for name in modules},
        "visible": [path for path in paths if os.path.exists(path)],
    }


def both(candidate):
    from look import result

    return {"evaluator": result(), "candidate": candidate.reset()}


def handle(request):
    return globals()["result"]()


def compare(lab, modules, neighbours=(), python=None, task=None):
    """Checks that the jails see what `python` sees outside, except the neighbours."""
    paths = [str(lab.write(name, "dummy")) for name in neighbours]
    code = f"{source(look)}\ndef result():\n    return look({modules!r}, {paths!r})\n"
    task = task or lab.task(both)
    (task / "look.py").write_text(code)
    ran = lab("run", task, lab.program(handle, code), "--json")
    inside = ran.value

    code += "import json; print(); print(json.dumps(result()))"
    printed = subprocess.check_output([python or lab.python, "-c", code], env=lab.environment)
    outside = json.loads(printed.splitlines()[-1])
    assert outside["visible"] == paths
    assert outside["version"].startswith(ran.record["python"]["version"])
    for role, seen in inside.items():
        expected = {**outside, "visible": []}
        if Path(outside["prefix"]).resolve() == (task / ".venv").resolve():
            mounted = {"evaluator": "/task/.venv", "candidate": "/task-venv"}[role]
            expected["prefix"] = expected["child's prefix"] = mounted
        assert seen == expected, role
    return ran


def module(path, version="1.0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"__version__ = {version!r}\n")


def venv(lab, path, *flags):
    """An environment in which `marker` is installed. Returns its site-packages."""
    subprocess.run([lab.python, "-m", "venv", "--without-pip", *flags, lab.path / path], check=True)
    [packages] = (lab.path / path).glob("lib/*/site-packages")
    module(packages / "marker.py")
    (packages / "marker-1.0.dist-info").mkdir()
    return packages


def script(lab, name, text):
    path = lab.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def compile_c(output, text, *flags):
    need("cc", shutil.which("cc"))
    output.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", output, "-xc", "-", "-xnone", *flags]
    subprocess.run(command, input=text, text=True, check=True)


def test_the_systems_python(lab):
    need("system-python", os.path.exists(SYSTEM_PYTHON))
    lab.python = SYSTEM_PYTHON
    compare(lab, [], ["notes.txt"])


def test_debians_numpy_finds_its_blas(lab, role):
    def solve():
        import numpy

        return numpy.__file__, numpy.linalg.solve([[2, 0], [0, 4]], [2, 2]).tolist()

    packaged = "/usr/lib/python3/dist-packages/numpy/__init__.py"
    need("debian-numpy", os.path.exists(packaged))
    lab.python = SYSTEM_PYTHON
    assert lab.inside(role, solve) == [packaged, [1, 0.5]]


def test_the_tests_own_environment_with_numpy(lab):
    compare(lab, ["numpy"])


@pytest.mark.parametrize("flag", ["--symlinks", "--copies", "--system-site-packages"])
def test_a_venv(lab, flag):
    venv(lab, "project/env", flag)
    lab.python = lab.path / "project/env/bin/python"
    ran = compare(lab, ["marker"], ["project/labels.csv", "project/env/notes.txt"])
    assert ran.record["python"]["packages"]["marker"] == "1.0"


def test_a_venv_named_by_its_directory_and_a_relative_path(lab):
    venv(lab, "my env")
    lab.python = "./my env"
    compare(lab, ["marker"], ["labels.csv"], python=lab.path / "my env/bin/python")


@pytest.mark.each_user
def test_a_venv_and_its_base_each_through_an_alias(lab):
    """uv makes this: the venv links to `cpython-3.12`, itself a link to `cpython-3.12.4`."""
    base = Path(os.path.realpath(lab.python))
    for name in ["pythons", "real"]:
        (lab.path / name).mkdir()
    (lab.path / "pythons/minor").symlink_to(base.parents[1])
    (lab.path / "alias").symlink_to("real")
    lab.python = lab.path / "pythons/minor" / base.relative_to(base.parents[1])
    venv(lab, "alias/env")
    lab.python = lab.path / "alias/env/bin/python"
    compare(lab, ["marker"], ["real/labels.csv", "pythons/notes.txt"])


@pytest.mark.parametrize("kind", ["made there", "a link"])
@pytest.mark.each_user
def test_a_tasks_own_venv_is_the_default(lab, kind):
    task = lab.task(both)
    python = task / ".venv/bin/python"
    venv(lab, "elsewhere" if kind == "a link" else task / ".venv")
    if kind == "a link":
        (task / ".venv").symlink_to(lab.path / "elsewhere")
    lab.python = None
    compare(lab, ["marker"], ["labels.csv", task / ".env"], python=python, task=task)


def test_another_venv_inside_the_task_shows_nothing_of_the_task(lab):
    task = lab.task(both)
    venv(lab, task / "env")
    lab.python = task / "env/bin/python"
    compare(lab, ["marker"], [task / ".env"], task=task)


def test_a_shim_on_the_path(lab):
    venv(lab, "versions/one")
    text = f'printf chatter; exec {lab.path}/versions/$CHOSEN/bin/python "$@"'
    shim = script(lab, "shims/python3", text)
    lab.environment.update(PATH=f"{shim.parent}:/usr/bin:/bin", CHOSEN="one")
    lab.python = None
    compare(lab, ["marker"], ["shims/other", "versions/two/file"], python=shim)


def test_the_python_beside_the_binary_comes_before_the_path(lab):
    venv(lab, "tool")
    lab.binary, lab.python = shutil.copy(lab.binary, lab.path / "tool/bin"), None
    compare(lab, ["marker"], python=lab.path / "tool/bin/python")


def test_an_editable_install_shows_its_packages_and_not_its_project(lab):
    packages = venv(lab, "env")
    module(lab.path / "flat/package/__init__.py")
    module(lab.path / "flat/single.py")
    module(lab.path / "flat/space/inner/__init__.py")
    (packages / "flat.pth").write_text(f"{lab.path}/flat\n")
    lab.python = lab.path / "env/bin/python"
    neighbours = ["flat/.env", "flat/data/labels.csv", "flat/.git/config"]
    compare(lab, ["package", "single", "space.inner"], neighbours)


def test_an_editable_install_made_by_setuptools(lab):
    need("setuptools", importlib.util.find_spec("setuptools"))
    from setuptools.command.editable_wheel import _finder_template

    packages, finder = venv(lab, "env"), "__editable___project_finder"
    module(lab.path / "project/package/__init__.py")
    module(lab.path / "project/single.py")
    mapping = {name: str(lab.path / "project" / name) for name in ["package", "single"]}
    (packages / f"{finder}.py").write_text(_finder_template("project", mapping, {}))
    (packages / "__editable__.project.pth").write_text(f"import {finder}; {finder}.install()\n")
    lab.python = lab.path / "env/bin/python"
    compare(lab, ["package", "single"], ["project/.env", "project/evaluate.py"])


@pytest.mark.each_user
def test_the_users_own_site_packages(lab):
    venv(lab, "env", "--system-site-packages")
    lab.python = lab.path / "env/bin/python"
    ask = [lab.python, "-c", "import site; print(site.getusersitepackages(), end='')"]
    module(Path(subprocess.check_output(ask, env=lab.environment, text=True)) / "mine.py")
    compare(lab, ["mine"], [".local/share/notes.txt", ".local/bin/tool", ".netrc"])


def test_a_clusters_python_with_its_modules_loaded(lab):
    """Environment modules spread an installation over PYTHONPATH and LD_LIBRARY_PATH."""
    venv(lab, "apps/python")
    compile_c(lab.path / "apps/blas/lib/libinner.so", INNER)
    compile_c(lab.path / "apps/odd/libouter.so.1", OUTER, f"-L{lab.path}/apps/blas/lib", "-linner")
    packages = "apps/bundle/lib/python3/site-packages"
    loads = "import ctypes\n__version__ = ctypes.CDLL('libouter.so.1').outer()\n"
    lab.write(f"{packages}/bundled.py", loads)
    lab.environment["LD_LIBRARY_PATH"] = f"{lab.path}/apps/blas/lib:{lab.path}/apps/odd:/absent"
    lab.environment["PYTHONPATH"] = f"{lab.path}/{packages}:{lab.path}/mine"
    lab.python = lab.path / "apps/python/bin/python"
    neighbours = ["apps/blas/licence.key", "apps/odd/licence.key", "mine/evaluate.py"]
    assert compare(lab, ["bundled"], neighbours).value["candidate"]["modules"] == {"bundled": 42}


@pytest.mark.parametrize("who_sets_it", ["the caller", "a wrapper"])
def test_a_python_that_cannot_start_without_a_library_path(lab, who_sets_it):
    venv(lab, "env", "--copies")
    python = lab.path / "env/bin/python"
    # The same interpreter, asking for its mathematics library by a name that the host lacks.
    program = python.read_bytes()
    need("a Python that links libm", b"libm.so.6\0" in program)
    python.write_bytes(program.replace(b"libm.so.6\0", b"libq.so.6\0"))
    [libm] = {line.split()[-1] for line in open("/proc/self/maps") if "/libm.so" in line}
    lab.write("apps/math/lib/libq.so.6", Path(libm).read_bytes())
    assert subprocess.run([python, "-V"], capture_output=True).returncode == 127

    libraries = f"{lab.path}/apps/math/lib"
    if who_sets_it == "the caller":
        lab.python, lab.environment["LD_LIBRARY_PATH"] = python, libraries
    else:
        lab.python = script(lab, "wrapper", f'LD_LIBRARY_PATH={libraries} exec {python} "$@"')
    compare(lab, ["marker"], ["apps/math/notes.txt"])


def test_a_wrapper_that_sets_pythons_own_variables(lab):
    base = Path(os.path.realpath(lab.python))
    module(lab.path / "apps/extras/extra.py")
    (lab.path / "apps/home").symlink_to(base.parents[1])
    variables = f"PYTHONHOME={lab.path}/apps/home PYTHONPATH={lab.path}/apps/extras:$PYTHONPATH"
    lab.python = script(lab, "wrapper", f'{variables} exec {base} "$@"')
    compare(lab, ["extra"], ["apps/extras/notes.txt", "evaluate.py"])


def test_a_library_found_by_a_run_path_needs_a_mount(lab):
    def load(path):
        import ctypes

        try:
            return ctypes.CDLL(path).outer()
        except OSError as error:
            return str(error)

    libraries, outer = lab.path / "apps/blas/lib", venv(lab, "env") / "outer.so"
    compile_c(libraries / "libinner.so", INNER)
    compile_c(outer, OUTER, "-L", libraries, "-linner", f"-Wl,-rpath,{libraries}")
    lab.python = lab.path / "env/bin/python"
    assert "libinner.so: cannot open" in lab.inside("candidate", load, str(outer))
    policy = f'candidate.mounts = ["{libraries}"]'
    assert lab.inside("candidate", load, str(outer), policy=policy) == 42


@pytest.mark.each_user
def test_conda(lab):
    prefix = os.environ.get("PARLATORY_CONDA_PREFIX", "")
    need("conda", prefix and os.path.isdir(f"{prefix}/conda-meta"))
    lab.python = f"{prefix}/bin/python"
    compare(lab, ["numpy"], ["notes.txt"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file or directory"),
        ("echo 'libpython3.so: cannot open' >&2; exit 127", "libpython3.so: cannot open"),
        ("echo hello", "it does not answer as Python does"),
    ],
)
def test_a_broken_python_is_bad_usage(own_lab, text, cause):
    own_lab.python = script(own_lab, "python", text) if text else own_lab.path / "python"
    ran = own_lab.run()
    assert (ran.status, ran.stdout) == (2, "")
    assert str(own_lab.python) in ran.stderr and cause in ran.stderr and "--python" in ran.stderr


def test_a_tasks_venv_whose_base_is_gone_is_not_skipped(own_lab):
    task = own_lab.task()
    (task / ".venv/bin").mkdir(parents=True)
    (task / ".venv/bin/python").symlink_to("/absent/bin/python3")
    own_lab.python = None
    ran = own_lab("run", task)
    assert ran.status == 2 and ".venv/bin/python" in ran.stderr


def test_no_python_at_all_is_the_hosts_failure(own_lab):
    own_lab.python, own_lab.environment["PATH"] = None, str(own_lab.path)
    ran = own_lab.run()
    assert ran.status == 4 and "python3" in ran.stderr and "--python" in ran.stderr


def other_pythons():
    return [path for path in os.environ.get("PARLATORY_PYTHONS", "").split(":") if path] or [None]


@pytest.mark.parametrize("python", other_pythons())
def test_other_versions_run_or_are_refused_as_too_old(own_lab, python):
    need("other-pythons", python)
    ask = [python, "-c", "import platform; print(platform.python_version())"]
    version = subprocess.check_output(ask, text=True).strip()
    own_lab.python = python
    if [int(part) for part in version.split(".")[:2]] >= [3, 10]:
        compare(own_lab, [], ["notes.txt"])
    else:
        ran = own_lab.run()
        assert (
            ran.status == 2 and f"this is Python {version}; name Python 3.10 or later" in ran.stderr
        )


@pytest.mark.parametrize("path", [None, ".", ":", "site-packages", "{}", "a wrapper's"])
def test_asking_the_interpreter_imports_nothing_from_the_working_directory(own_lab, path):
    lab, mark = own_lab, own_lab.path / "imported"
    for name in ["json", "ctypes", "sitecustomize", "site-packages/json"]:
        lab.write(f"{name}.py", f"open({str(mark)!r}, 'w')\n")
    if path == "a wrapper's":
        lab.python = script(
            lab, "wrapper", f'PYTHONPATH=/absent:$PYTHONPATH exec {lab.python} "$@"'
        )
    elif path:
        lab.environment["PYTHONPATH"] = path.format(lab.path)
    assert lab.run().verdict == (0, "completed", None)
    assert not mark.exists()
    subprocess.run([sys.executable, "-c", "import json"], cwd=lab.path, env=lab.environment)
    assert mark.exists()


def test_asking_the_interpreter_loads_no_library_from_the_working_directory(own_lab):
    lab = own_lab
    for version in [6, 7, 8]:
        lab.write(f"libffi.so.{version}", "Whatever tries to load this fails.")
    # What `export LD_LIBRARY_PATH=/absent:$LD_LIBRARY_PATH` leaves.
    lab.environment["LD_LIBRARY_PATH"] = "/absent:"
    assert lab.run().verdict == (0, "completed", None)
    control = subprocess.run([lab.python, "-c", "import ctypes"], cwd=lab.path, env=lab.environment)
    need("a Python that searches for libffi", control.returncode != 0)
