"""Arrays and bytes cross raw, and whoever knows only base64 sees no difference."""

import base64
import copy
import json
import pickle
import tarfile

import numpy as np
import parlatory_attachments as helper
import pytest
from parlatory_arrays import decode, encode

from support import auditing

DATA = bytes(range(256)) * 8
PLAIN = {"n": 1, "encoding": "base64", "data": base64.b64encode(DATA).decode()}


@pytest.mark.parametrize(
    "use",
    [
        json.dumps,
        lambda form: json.dumps([form], indent=1, sort_keys=True),
        dict,
        repr,
        list,
        copy.copy,
        copy.deepcopy,
        lambda form: pickle.loads(pickle.dumps(form)),
        lambda form: {**form},
        lambda form: {} | form,
        lambda form: form | {},
        lambda form: form.copy(),
        lambda form: form["data"],
        lambda form: form.get("data"),
        lambda form: form.pop("data"),
        lambda form: list(form.values()),
        lambda form: (form == PLAIN, PLAIN != form),
    ],
)
def test_a_form_is_a_dict_with_base64_to_any_code(use):
    assert use(helper.attach(DATA, n=1)) == use(dict(PLAIN))


def test_only_what_a_frame_can_announce_is_attached():
    def dumps(value):
        text, attachments = helper.dumps(json.dumps, value)
        hook = helper.object_hook(attachments) if attachments else None
        assert json.loads(text, object_hook=hook) == value
        return len(attachments)

    attach = helper.attach
    assert dumps([attach(DATA), attach(b"small")]) == 1
    assert dumps([attach(DATA) for _ in range(1030)]) == 1024
    assert dumps([attach(DATA), {"$attachment": 0}]) == 0
    changed = attach(DATA)
    changed["data"] = "AA=="
    assert (dumps(changed), helper.content(changed)) == (0, b"\0")


def raw_evaluator(candidate):
    import numpy as np
    import parlatory_arrays

    candidate.reset()
    x = np.arange(1000.0)
    form = parlatory_arrays.encode(x)
    x[:] = 0
    replies = [candidate.call(x=form) for _ in range(2)]
    return [parlatory_arrays.decode(reply["y"]).sum() for reply in replies]


def plain_evaluator(candidate):
    import base64
    import struct

    candidate.reset()
    data = base64.b64encode(struct.pack("<1000d", *range(1000))).decode()
    form = {"dtype": "float64", "shape": [1000], "encoding": "base64", "data": data}
    replies = [candidate.call(x=form)["y"] for _ in range(2)]
    assert all(type(reply) is dict for reply in replies)
    return [sum(struct.unpack("<1000d", base64.b64decode(it["data"]))) for it in replies]


def raw_program(request):
    import parlatory_arrays

    if request["op"] == "call":
        return {"y": parlatory_arrays.encode(2 * parlatory_arrays.decode(request["x"]))}


def plain_program(request):
    import base64
    import struct

    if request["op"] == "call":
        assert type(request["x"]) is dict
        x = struct.unpack("<1000d", base64.b64decode(request["x"]["data"]))
        data = base64.b64encode(struct.pack("<1000d", *(2 * it for it in x))).decode()
        return {"y": {**request["x"], "data": data}}


@pytest.mark.parametrize("evaluator", [raw_evaluator, plain_evaluator])
@pytest.mark.parametrize("program", [raw_program, plain_program])
def test_either_side_may_know_only_base64(lab, evaluator, program):
    assert lab.run(evaluator, program).value == [999_000, 999_000]
    call = lab("audit", "export", "last").records[2]
    attached = [len(call[f"{part}_attachments"]) for part in ("request", "reply")]
    assert attached == [evaluator is raw_evaluator, program is raw_program]
    assert base64.b64decode(call["reply"]["y"]["data"]) == (2 * np.arange(1000.0)).tobytes()


def test_a_request_that_the_program_keeps_survives_later_calls(lab, start):
    def script(candidate):
        from parlatory_attachments import attach, content

        candidate.reset()
        replies = [candidate.call(x=attach(letter * 5000)) for letter in (b"a", b"b")]
        return [content(reply)[:2].decode() for reply in replies]

    def handle(request):
        import parlatory_attachments  # noqa: F401

        return globals().setdefault("kept", request["x"]) if "x" in request else None

    assert lab.run(script, handle).value == ["aa", "aa"]


def test_every_audit_understands_attachments(lab):
    lab.run(raw_evaluator, raw_program)
    assert lab("audit", "pack", "last", "--out", "run.pack").status == 0
    with tarfile.open(lab.path / "run.pack") as pack:
        assert [it.size for it in pack if "/payloads/" in it.name] == [8000, 8000]
    assert lab("audit", "trust", lab.key_of(lab.store), "--store", "other").status == 0
    for command in (
        ["verify", "run.pack"],
        ["replay", "run.pack"],
        ["replay", "last", "--evaluator"],
        ["lint", "last"],
        ["merge", "run.pack", "--store", "other"],
        ["verify", "--store", "other"],
        ["report", "last", "--out", "report.html"],
    ):
        done = lab("audit", *command)
        assert done.status == 0, (command, done)
    assert "float64" in (lab.path / "report.html").read_text()

    auditing.sql(lab.store, "UPDATE payloads SET bytes = zeroblob(8000) WHERE length(bytes) = 8000")
    damaged = lab("audit", "verify")
    assert damaged.status == 1 and "attachment of call 1" in damaged.stdout + damaged.stderr


def test_lint_finds_private_values_in_an_attachment(lab):
    def script(candidate):
        import numpy as np
        import parlatory_arrays

        candidate.reset()
        candidate.call(x=parlatory_arrays.encode(np.arange(1000.0) ** 0.5))

    lab.run(script)
    private = lab.write("private.csv", "\n".join(str(n**0.5) for n in range(500, 540)))
    found = lab("audit", "lint", "last", "--private", private)
    assert found.status == 1 and "$.x.data" in found.stdout


def test_a_measured_call_gives_the_program_arrays_of_its_own(lab):
    """The broker writes and reads them in the program's memory, which must change nothing."""

    def script(candidate):
        import numpy as np
        from parlatory_arrays import decode, encode

        candidate.reset()
        found = []
        for number, how in enumerate(["keep", "fork", "swap", "undumpable", "keep", "swap"]):
            x = np.arange(200_000.0) + number
            reply, _ = candidate.proxy.measure({"op": how, "x": encode(x), "y": encode(-x[:999])})
            found.append([float(decode(it)[0]) for it in reply])
        return found

    def handle(request):
        import os

        from parlatory_arrays import decode, encode

        if request["op"] == "reset":
            return None
        if request["op"] == "undumpable":
            __import__("ctypes").CDLL(None).prctl(4, 0, 0, 0, 0)
        x = decode(request["x"])
        x += 100
        if request["op"] == "fork":
            if not (child := os.fork()):
                x += 100
                encode(x)
                os._exit(0)
            os.waitpid(child, 0)
        first, second = encode(x), encode(x + 1)
        kept = globals().setdefault("kept", [request["x"], second])
        x[0] = -1
        pair = [second, first] if request["op"] == "swap" else [first, second]
        return [*pair, request["x"], request["y"], *kept]

    pairs = [[100, 101], [101, 102], [103, 102], [103, 104], [104, 105], [106, 105]]
    assert lab.run(script, handle).value == [[*it, n, -n, 0, 101] for n, it in enumerate(pairs)]


def test_a_form_keeps_its_values_whoever_can_still_reach_the_array():
    x, holder, base = np.zeros(500), [np.zeros(500)], np.zeros(500)
    forms = [encode(x), encode(holder[0]), encode(base[:]), encode(np.zeros(500))]
    x[0] = holder[0][0] = base[0] = decode(forms[3])[0] = 1
    assert not any(decode(form).any() for form in forms)


def test_nan_is_refused_in_a_measured_call_too(lab):
    def script(candidate):
        import numpy as np
        from parlatory_arrays import encode

        candidate.reset()
        found = []
        for dtype, last in [("f8", 0), ("f8", np.nan), ("f4", np.inf), ("c16", -np.inf), ("f8", 0)]:
            x = np.zeros(400_000, dtype)
            x[-2] = last
            request = {"op": "a", "x": encode(x, allow_non_finite=True)}
            found.append(candidate.proxy.measure(request)[0])
        return found

    def handle(request):
        from parlatory_arrays import decode

        try:
            return "x" in request and len(decode(request["x"]))
        except ValueError:
            return None

    assert lab.run(script, handle).value == [400_000, None, None, None, 400_000]
