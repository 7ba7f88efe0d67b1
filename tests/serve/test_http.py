"""`serve --listen`, on loopback, with SandboxFusion's client and with verl's."""

import base64
import importlib.util
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests

from support.grading import ADD, DOUBLE, DOUBLER
from support.lab import ROOT, need, wait_for
from support.toolchains import need_toolchains


def run_code(url, code, **more):
    return requests.post(f"{url}/run_code", json={"code": code, "language": "python", **more})


def test_a_lone_surrogate_is_replaced(serve):
    reply = run_code(serve(), "print(ascii('\ud83d'))").json()
    assert reply["run_result"]["stdout"] == "'\\ufffd'\n"


def test_sandbox_fusions_client_gets_the_replies_that_it_knows(lab, serve):
    import sandbox_fusion as client

    need_toolchains(lab, "c")
    url = serve()

    def run(code, language="python", **more):
        request = client.RunCodeRequest(code=code, language=language, **more)
        return client.run_code(request, endpoint=url, max_attempts=1)

    def ending(reply):
        return reply.status.value, reply.run_result.status.value, reply.run_result.return_code

    reply = run("print(input() * (1 << 20))", stdin="é\n")
    assert ending(reply) == ("Success", "Finished", 0) and reply.compile_result is None
    assert reply.run_result.stdout == "é" * (1 << 20) + "\n"
    assert ending(run("exit(3)")) == ("Failed", "Finished", 3)
    assert ending(run("import os; os.abort()")) == ("Failed", "Finished", -6)
    reply = run("print('so far', flush=True)\nwhile True: pass", run_timeout=0.3)
    assert ending(reply) == ("Failed", "TimeLimitExceeded", None)
    assert reply.run_result.stdout == "so far\n"

    files = {"a/in.txt": b"one", "helper.py": b"TWO = 'two'"}
    files = {name: base64.b64encode(content).decode() for name, content in files.items()}
    code = "import helper; open('out', 'w').write(open('a/in.txt').read() + helper.TWO)"
    reply = run(code, files={**files, "skipped": None}, fetch_files=["./out", "missing"])
    assert reply.files == {"./out": base64.b64encode(b"onetwo").decode()}

    reply = run_code(url, "b'x' * (300 << 20)", memory_limit_MB=100).json()
    assert (reply["status"], reply["run_result"]["return_code"]) == ("Failed", 1)
    reply = run_code(url, "int main( {", language="c").json()
    assert (reply["compile_result"]["return_code"], reply["run_result"]) == (1, None)
    code = "int main() {}"
    reply = run_code(url, code, language="c", compile_timeout=0.001).json()
    assert (reply["compile_result"]["status"], reply["status"]) == ("TimeLimitExceeded", "Failed")
    assert run_code(url, code, language="c").json()["status"] == "Success"
    assert lab("audit", "verify").status == 0


def test_verls_client_scores_through_one_url(serve):
    path = ROOT / ".venv/peers/verl/utils/reward_score/sandbox_fusion/utils.py"
    need("verl", path.exists())
    spec = importlib.util.spec_from_file_location("verl_client", path)
    spec.loader.exec_module(verl := importlib.util.module_from_spec(spec))
    url = f"{serve()}/run_code"

    def results(code, cases):
        return verl.check_correctness(url, cases, code, timeout=1)[0]

    assert results(DOUBLER, DOUBLE) == [True, True]
    assert results("print(2)", DOUBLE) == [True, False]
    assert results("1 / 0", DOUBLE) == [-2, -2]
    calls = {"fn_name": "add", "inputs": ["[1]\n[2]"], "outputs": ["[1, 2]"]}
    assert results("def add(a, b): return a + b", calls) == [True]
    # As the docs say, this API cannot protect a score.
    asserts = {"assert_case": ["assert False"], "inputs": [""], "outputs": [None]}
    assert results("import sys; sys.exit(0)", asserts) == [True]


def test_only_the_whole_url_is_served_and_bad_requests_are_named(lab, serve):
    url = serve()
    root, _, token = url.rpartition("/")
    assert requests.get(f"{url}/v1/ping").json() == "pong"
    for other in [root, f"{root}/{token[:-1]}", f"{root}/{token}0"]:
        assert requests.get(f"{other}/v1/ping").status_code == 404
        assert run_code(other, "print(1)").status_code == 404
    for wrong, named in [
        ({"language": "verilog"}, "language"),
        ({"run_timeout": "soon"}, "run_timeout"),
        ({"files": {"../up": ""}}, "relative path"),
    ]:
        reply = run_code(url, "", **wrong)
        assert reply.status_code == 422 and named in reply.json()["detail"]
    assert run_code(url, "#" * (33 << 20)).status_code == 413
    assert lab("audit", "list", "--json").records == []

    reply = requests.post(f"{url}/grade", json={"code": "    return a + b", "problem": ADD}).json()
    assert (reply["task_id"], reply["verdict"], reply["score"]) == ("add", "accepted", 1)
    reply = requests.post(f"{url}/grade", json={"code": "", "package": str(lab.path)})
    assert reply.status_code == 422 and "no file of the server" in reply.text
    lab.started[0].terminate()
    assert lab.finish(lab.started[0]).status == 0


def _occupy(lab, url):
    """Keeps the only worker busy until the connection that is returned is closed."""
    body = b'{"code": "import time; time.sleep(99)", "language": "python", "run_timeout": 99}'
    parts = urlsplit(url)
    connection = socket.create_connection((parts.hostname, parts.port))
    head = f"POST {parts.path}/run_code HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    wait_for(lambda: "running" in lab("audit", "list").stdout, "its run")
    return connection


def test_a_full_queue_is_a_504_and_a_client_that_leaves_frees_its_worker(lab, serve):
    url = serve("--jobs", 1, "--queue", 1)
    with ThreadPoolExecutor(2) as threads:
        with _occupy(lab, url):
            replies = [threads.submit(run_code, url, "print(1)") for _ in range(2)]
            wait_for(lambda: any(it.done() for it in replies), "a refusal")
        assert sorted(it.result().status_code for it in replies) == [200, 504]


@pytest.mark.large
def test_a_long_wait_is_a_504_before_verl_gives_up(lab, serve):
    url = serve("--jobs", 1)
    with _occupy(lab, url):
        reply = run_code(url, "print(1)", compile_timeout=1, run_timeout=1)
    assert reply.status_code == 504 and reply.elapsed.total_seconds() < 12
