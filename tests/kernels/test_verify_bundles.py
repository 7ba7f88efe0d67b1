"""`kernel verify`, and the files that it takes."""

import json
import re
import venv

import pytest

from support import host
from support.kernels import EXAMPLES, HONEST, IDENTITY, bundle, rejection, vectors
from support.lab import need


def verify(lab, *arguments):
    return lab("kernel", "verify", *arguments, "--json")


def test_a_python_file_is_the_same_candidate_as_its_json(lab):
    plain = verify(
        lab, lab.write("identity.py", b"\xef\xbb\xbf" + IDENTITY.replace("\n", "\r\n").encode())
    )
    assert (plain.status, plain.record["tier"], plain.record["accepted"]) == (0, 2, True)
    assert [check["name"] for check in plain.record["checks"]] == [
        "source_shape",
        "execution",
        "randomized_psd",
        "contract_conformance",
        "contract_interpreter",
    ]
    assert (
        verify(lab, bundle(lab, "identity")).record["candidate_id"] == plain.record["candidate_id"]
    )


def test_flags_give_a_python_file_its_contract_and_parameters(own_lab):
    parameters = {"residual_weight": 2}
    expected = bundle(own_lab, "k", contract="residual_feature_map", parameters=parameters)
    flags = ["--contract", "residual_feature_map"]
    flags += ["--parameters", own_lab.write("p.json", json.dumps(parameters))]
    ran = verify(own_lab, own_lab.write("k.py", IDENTITY), *flags)
    assert (ran.status, ran.record["contract"]) == (0, "residual_feature_map")
    assert ran.record["candidate_id"] == verify(own_lab, expected).record["candidate_id"]
    refused = verify(own_lab, expected, *flags)
    assert refused.status == 2 and "are for .py files" in refused.stderr


@pytest.mark.parametrize("example", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_the_examples_are_accepted(own_lab, example):
    ran = own_lab("kernel", "verify", example, "--benchmark", "greenhouse")
    assert ran.status == 0 and "Accepted at tier 2" in ran.stdout
    assert "parameter" not in ran.stderr


def test_a_broken_rule_is_named_with_its_line_and_nothing_runs(own_lab):
    source = 'import os\nprint("it ran")\ndef feature_point(x, parameters):\n    return eval("x")\n'
    ran = verify(own_lab, own_lab.write("k.py", source), "--follow")
    assert (ran.status, rejection(ran.record)) == (1, ("source_shape", None))
    assert ran.record["checks"][0]["detail"].split("; line ") == [
        "line 1: only math and numpy may be imported, not os",
        "2: only imports and defs may be at the top level; move this into a function",
        "4: eval() may not be called",
    ]
    assert "it ran" not in ran.stderr
    control = 'def feature_point(x, parameters):\n    print("it ran")\n    return x\n'
    assert "it ran" in verify(own_lab, own_lab.write("k.py", control), "--follow").stderr


def test_an_exception_comes_with_the_bundles_lines_as_plain_text(own_lab):
    source = (
        "def helper(x):\n    raise ValueError('\\x1b[2J\\nAccepted at tier 2.')\n"
        "def feature_point(x, parameters):\n    return helper(x)\n"
    )
    ran = own_lab("kernel", "verify", own_lab.write("k.py", source))
    assert ran.status == 1 and "\x1b" not in ran.stdout
    assert "| line 4, in feature_point: return helper(x)\n    | line 2, in helper" in ran.stdout
    assert not any(line.startswith("Accepted") for line in ran.stdout.splitlines())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return [float('nan')]", "[0][0]: must be a finite number, not NaN"),
        ("return [1.0] * 65537", "room for 65536"),
        ("raise SystemExit(0)", "exited"),
        ("f = getattr; return x", "NameError"),
        ("f = __import__; f('os')", "only math and numpy"),
        ("while True: pass", "did not reply"),
    ],
)
def test_a_bundle_that_cannot_run_fails_execution(own_lab, body, expected):
    path = own_lab.write("k.py", f"def feature_point(x, parameters):\n    {body}\n")
    policy = own_lab.policy("call_timeout_seconds = 2" if "while" in body else "")
    ran = verify(own_lab, path, "--policy", policy)
    assert (ran.status, rejection(ran.record)) == (1, ("execution", None))
    assert expected in ran.record["checks"][-1]["detail"]


@pytest.mark.parametrize(
    "function",
    [
        "feature_point(x, parameters): return x * Z",
        "coordinate_feature(value, parameters): return [value * Z]",
        "kernel_matrix(x, parameters): return x @ x.T * Z",
        "spectral_components(input_dimension, parameters): "
        "return np.ones((1, input_dimension)), np.ones(1) * Z",
        "closure_tree(parameters): "
        "return {'op': 'base', 'kind': 'rbf', 'variance': np.complex64(Z)}",
    ],
    ids=lambda it: it.partition("(")[0],
)
def test_no_imaginary_part_is_dropped(own_lab, function):
    def execution(number):
        path = own_lab.write("k.py", f"import numpy as np\ndef {function.replace('Z', number)}\n")
        return next(
            it for it in verify(own_lab, path).record["checks"] if it["name"] == "execution"
        )

    rejected = execution("(1 + 1j)")
    assert not rejected["passed"] and "complex number" in rejected["detail"]
    assert execution("(1 + 0j)")["passed"]


def test_an_unverified_matrix_is_never_accepted(own_lab):
    def ran(matrix):
        source = f"def kernel_matrix(x, parameters):\n    return {matrix}\n"
        return verify(own_lab, own_lab.write("k.py", source))

    valid = ran("x @ x.T")
    assert (valid.status, rejection(valid.record)) == (1, ("contract_wrapper", 1))
    assert rejection(ran("-(x @ x.T)").record) == ("randomized_psd", 0)
    assert rejection(ran("x @ x.T * float('nan')").record) == ("execution", None)


def test_a_parameter_that_nothing_reads_gets_a_warning(own_lab):
    def warned(expression):
        source = f"def transform_point(x, parameters):\n    return x * {expression}\n"
        parameters = {"gain": 2, "base_lengthscale": 0.62, "base_kernel": {"kind": "rbf"}}
        ran = verify(
            own_lab, bundle(own_lab, "k", source, "input_transform", parameters=parameters)
        )
        assert ran.status == 0
        return [key for key in parameters if f'parameter "{key}"' in ran.stderr]

    assert warned("parameters['ga' + 'in']") == ["base_lengthscale"]
    assert warned("{**parameters}['gain']") == []


def test_a_misspelt_key_in_a_node_gets_a_warning(own_lab):
    def warned(source, contract, **parameters):
        ran = verify(own_lab, bundle(own_lab, "k", source, contract, parameters=parameters))
        assert ran.status == 0
        return re.findall(r'nothing read the parameter "(.*?)"', ran.stderr)

    misspelt = {"op": "base", "kind": "rbf", "length_scale": 0.1}
    assert warned(HONEST.read_text(), "input_transform", base_kernel=misspelt) == [
        "base_kernel.length_scale"
    ]
    closure = "def closure_tree(parameters):\n    return parameters['tree']\n"
    scaled = {"op": "scale", "weight": 2, "child": misspelt}
    tree = {"op": "sum", "variance": 3, "children": [{"op": "base", "kind": "linear"}, scaled]}
    assert warned(closure, "closure", tree=tree) == [
        "closure_tree().variance",
        "closure_tree().children[1].child.length_scale",
    ]

    every_key = [
        {"kind": "rq", "variance": 2, "lengthscale": 2, "alpha": 2},
        {"kind": "periodic", "lengthscale": 2, "period": 2},
        {"kind": "ard_rbf", "lengthscales": {"mode": "geometric_ramp", "min": 1, "max": 2}},
        {"kind": "spectral_mixture", "weights": [1], "means": [1], "scales": [1]},
        {"kind": "rff", "lengthscale": 2, "features": 4, "seed": 1},
        {"kind": "rff", "omega": [[1, 2]], "bias": [0]},
    ]
    product = {"op": "product", "children": [{"op": "base", **node} for node in every_key]}
    tree = {"op": "pullback", "matrix": [[1, 0], [0, 1]], "child": product}
    assert warned(closure, "closure", tree=tree) == []


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", '{"name": "a",\n}', "a.json: line 2, column 1: trailing comma"),
        ("a.json", '{"name": "a", "contract": "rbf", "source": "x"}', "contract: must be one of"),
        ("a.json", '{"name": "a", "contract": "closure"}', "source: is missing; add it"),
        ("a.json", " " * (8 << 20) + "{}", "over 8 MiB"),
        ("a.py", "def kernel(x): pass", "define one of feature_point"),
        ("a.py", b"# caf\xe9\n", "line 1: this is not UTF-8"),
        ("a.py", IDENTITY + "#" * 100_000, "shorten it to 100000"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_refused_before_anything_runs(own_lab, name, text, expected):
    for command in (["verify"], ["score", "--benchmark", "bbo"]):
        ran = own_lab("kernel", *command, own_lab.write(name, text), "--json")
        assert (ran.status, ran.stdout) == (2, "")
        assert name in ran.stderr and expected in ran.stderr
    assert not own_lab.store.exists()


def test_a_python_without_numpy_is_the_hosts_fault(own_lab):
    venv.create(own_lab.path / "bare", symlinks=True)
    own_lab.python = own_lab.path / "bare/bin/python"
    ran = verify(own_lab, HONEST)
    assert (ran.status, ran.stdout) == (4, "")
    assert "Kernels need numpy" in ran.stderr


@pytest.mark.slow
def test_kernauts_rejects_get_its_tiers(own_lab):
    cases = vectors("verification_rejects.json")
    paths = [bundle(own_lab, **case["bundle"]) for case in cases]
    data = own_lab.write("data.csv", "1,2,3\n")
    ran = own_lab("kernel", "score", *paths, "--data", data, "--no-scale", "--json")
    assert ran.status == 1
    assert list(map(rejection, ran.records)) == [rejection(case["evidence"]) for case in cases]


def test_root_without_user_namespaces_and_with_a_strict_umask(own_lab):
    need("root", own_lab.is_root)
    own_lab.wrapper = host.refusing(*host.NO_USER_NAMESPACES)
    process = own_lab.start("kernel", "verify", HONEST, "--json", umask=0o077)
    assert own_lab.finish(process).record["accepted"]


def test_the_adapter_is_preloaded(own_lab):
    assert verify(own_lab, HONEST).status == 0
    start = own_lab("audit", "show", "last", "--json").record["start"]
    assert "kernel_adapter" in start["preloaded"]
