"""The proxy, loaded as evaluators load it, against a stand-in broker."""

import importlib.util
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import ModuleType

import pytest

from support.lab import ROOT

PROXY = ROOT / "candidate-runtime/evaluator/candidate_proxy.py"
MAX_FRAME = 64 << 20
connections = count()


class Broker(socketserver.StreamRequestHandler):
    """Does what the request's `op` says."""

    def handle(self) -> None:
        connection = next(connections)
        for line in self.rfile:
            call = json.loads(line)
            request = call["params"]["request"]
            match request["op"]:
                case "say":
                    self.wfile.write(request["line"].encode())
                    return
                case "alarm":
                    signal.pthread_kill(request["thread"], signal.SIGALRM)
                case "dawdle":
                    time.sleep(0.1)
            result = {"connection": connection, "bytes": len(line), "call": call}
            if request["op"] == "measure":
                del result["call"]
            self.wfile.write(json.dumps({"result": result}).encode() + b"\n")


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64


@pytest.fixture
def proxy(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[ModuleType]:
    path = str(tmp_path_factory.mktemp("rpc") / "sock")
    monkeypatch.setenv("AGENTIC_CANDIDATE_SOCKET", path)
    # Another test may have imported it.
    monkeypatch.delitem(sys.modules, "parlatory_attachments", raising=False)
    spec = importlib.util.spec_from_file_location("any_name", PROXY)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with Server(path, Broker) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield module
        server.shutdown()


def say(line: str) -> dict[str, str]:
    return {"op": "say", "line": line}


def test_calls_are_json_rpc_on_one_connection(proxy: ModuleType) -> None:
    first = proxy.handle({"op": "a"})
    second = proxy.handle({"op": "b"}, timeout_seconds=1e300)
    params = {"request": {"op": "a"}, "packed": True}
    envelope = {"jsonrpc": "2.0", "id": 1, "method": "handle", "attachments": []}
    assert first["call"] == {**envelope, "params": params}
    assert second["call"]["params"] == {**params, "request": {"op": "b"}, "timeout_seconds": 1e300}
    assert first["connection"] == second["connection"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"error":{"message":"KeyError: 1","data":{"kind":"exception"}}}\n', "KeyError: 1"),
        ('{"error":{"code":-32001,"message":"wrong seed"}}\n', "wrong seed"),
        ('{"result":', "candidate RPC response ended early"),
        ("[]\n", "invalid candidate RPC response"),
        ("[" * 200_000 + "\n", "candidate RPC response is nested too deeply"),
    ],
    ids=["fault", "breach", "cut short", "no reply", "too deep"],
)
def test_failures_are_runtime_errors(proxy: ModuleType, line: str, message: str) -> None:
    with pytest.raises(RuntimeError) as raised:
        proxy.handle(say(line))
    assert (raised.type, str(raised.value)) == (RuntimeError, message)


def test_a_timeout_has_its_own_class(proxy: ModuleType) -> None:
    with pytest.raises(TimeoutError, match="canceled; reset required") as raised:
        proxy.handle(say('{"error":{"message":"late","data":{"kind":"timeout"}}}\n'))
    assert raised.type is proxy.CandidateOperationTimeout


def test_only_the_broker_keeps_time(proxy: ModuleType, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("AGENTIC_CANDIDATE_RPC_TIMEOUT", "0.01")
    assert proxy.handle({"op": "dawdle"})["call"]["params"].keys() == {"request", "packed"}


def test_the_socket_variable_is_read_on_each_call(
    proxy: ModuleType, monkeypatch: pytest.MonkeyPatch
) -> None:
    proxy.handle({"op": "a"})
    monkeypatch.setenv("AGENTIC_CANDIDATE_SOCKET", "")
    with pytest.raises(RuntimeError, match="socket is unavailable"):
        proxy.handle({"op": "a"})


@pytest.mark.parametrize("seconds", [0, -1, True, "1", float("nan"), float("inf"), 10**400])
def test_a_bad_timeout_is_refused(proxy: ModuleType, seconds: object) -> None:
    with pytest.raises(ValueError, match="must be positive and finite"):
        proxy.handle({"op": "a"}, timeout_seconds=seconds)


def test_a_timed_reset_and_nan_are_refused(proxy: ModuleType) -> None:
    with pytest.raises(ValueError, match="does not apply to reset"):
        proxy.handle({"op": "reset", "seed": 0}, timeout_seconds=1)
    with pytest.raises(ValueError, match="Out of range float"):
        proxy.handle({"op": "a", "x": float("nan")})


@pytest.mark.slow
def test_a_request_may_fill_a_frame_and_no_more(proxy: ModuleType) -> None:
    room = MAX_FRAME - proxy.handle({"op": "measure", "x": ""})["bytes"]
    assert proxy.handle({"op": "measure", "x": "x" * room})["bytes"] == MAX_FRAME
    with pytest.raises(ValueError, match="request exceeds 64 MiB"):
        proxy.handle({"op": "measure", "x": "x" * (room + 1)})


def test_long_integers_arrive_exactly(proxy: ModuleType) -> None:
    digits = "1" + "0" * 99_998 + "7"
    value = 10**99_999 + 7
    assert proxy.handle(say(f'{{"result":[{digits},-{digits}]}}\n')) == [value, -value]


def test_each_thread_gets_its_own_reply(proxy: ModuleType) -> None:
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: proxy.handle({"op": "a", "n": n}), range(400)))
    assert [reply["call"]["params"]["request"]["n"] for reply in replies] == list(range(400))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_makes_its_own_connection(proxy: ModuleType) -> None:
    parents = proxy.handle({"op": "a"})["connection"]
    if (pid := os.fork()) == 0:
        status = 1
        try:
            status = int(proxy.handle({"op": "a"})["connection"] == parents)
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0
    assert proxy.handle({"op": "a"})["connection"] == parents


def test_a_subprocess_can_load_it_by_path(proxy: ModuleType) -> None:
    parents = proxy.handle({"op": "a"})["connection"]
    load = f"import runpy, sys; sys.path.append({str(PROXY.parents[1] / 'shared')!r}); "
    load += f"handle = runpy.run_path({str(PROXY)!r})['handle']"
    call = "print(handle({'op': 'a'})['connection'])"
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", f"{load}; {call}"])
    assert int(output) > parents


def test_a_call_that_a_signal_interrupts_leaves_no_stale_reply(proxy: ModuleType) -> None:
    class Alarm(BaseException):
        pass

    def ring(*_: object) -> None:
        raise Alarm

    previous = signal.signal(signal.SIGALRM, ring)
    try:
        with pytest.raises(Alarm):
            proxy.handle({"op": "alarm", "thread": threading.get_ident()})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert proxy.handle({"op": "next"})["call"]["params"]["request"] == {"op": "next"}
