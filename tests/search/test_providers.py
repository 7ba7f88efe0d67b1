"""The two HTTP providers, their errors, their keys and the config file."""

import json
import shutil
import ssl
import subprocess
import time
from email.utils import formatdate

import pytest

from support.lab import need
from support.model_server import KEY, TOKENS, Anthropic, CutOff, OpenAI, Response, Server, call
from support.searching import SINE, search, stored, submit

LOOK = call("query_archive", limit=1)


@pytest.fixture(params=[OpenAI, Anthropic])
def format(request):
    return request.param()


def failure(ran):
    assert (ran.status, ran.record["stop_reason"]) == (1, "model_error")
    assert ran.record["error"] in ran.stderr
    return ran.record["error"]


def test_a_conversation_keeps_to_the_format(own_lab, format):
    script = [[submit(), LOOK], CutOff("Let me th"), LOOK, "It is a warp."]
    with Server(script, format) as server:
        flags = server.flags(own_lab, "extra_body = { max_tokens = 99, temperature = 0.5 }")
        # A server on this machine is not reached through a proxy.
        with Server() as proxy:
            own_lab.environment["HTTP_PROXY"] = proxy.url
            ran = search(own_lab, *SINE, *flags)
    summary, last = ran.record, server.requests[-1]
    assert (ran.status, summary["stop_reason"], summary["tool_calls"]) == (0, "finished", 3)
    assert summary["final_message"] == "It is a warp." and "cut off" in ran.stderr
    assert summary["usage"] == {key: 4 * count for key, count in TOKENS.items()}
    assert summary["best"]["score"] == server.results[0]["score"] and "440 tokens" in ran.stderr
    assert (last["model"], last["max_tokens"], last["temperature"]) == ("tiny-high", 99, 0.5)
    assert json.dumps(last).count("thought of tiny-high") == 2 and len(server.tools) == 10


def test_a_call_that_is_cut_off_or_oddly_named_goes_back_to_the_model(own_lab, format):
    script = [CutOff([LOOK, submit("partial")]), call("functions.look" * 9), submit("whole")]
    with Server(script, format) as server:
        summary = search(own_lab, *SINE, *server.flags(own_lab)).record
    before, partial, odd, whole = server.results
    assert before["ok"] and whole["ok"] and summary["best"]["name"] == "whole"
    assert "cut off" in partial["error"] and 'no tool "functions.look' in odd["error"]


def test_retry_after_may_be_a_date(own_lab):
    date, arrivals = [], []

    def busy():
        date.append(int(time.time()) + 3)
        return Response(503, headers={"retry-after": formatdate(date[0], usegmt=True)})

    with Server() as server:
        server.failures = [busy, lambda: arrivals.append(time.time())]
        assert search(own_lab, *SINE, *server.flags(own_lab)).status == 0
    assert arrivals[0] >= date[0]


@pytest.mark.slow
def test_a_transient_error_is_retried(own_lab, format):
    now, times = {"retry-after": "0"}, []

    def at(response):
        return lambda: times.append(time.monotonic()) or response

    with Server([LOOK], format) as server:
        server.failures = [
            Response(),
            at(Response(429, "slow down", {"retry-after": "1.5"})),
            at(Response(529, "overloaded", now)),
            Response(502, raw=b"<html>Bad gateway</html>", headers=now),
            Response(200, "upstream failed", now),
            None,
            lambda: time.sleep(3) or Response(),
        ]
        flags = server.flags(own_lab, "max_retries = 5\ntimeout_seconds = 2")
        ran = search(own_lab, *SINE, *flags)
    assert (ran.status, ran.record["rounds"], times[1] - times[0] >= 1.5) == (0, 2, True)
    assert server.requests[:6] == [server.requests[0]] * 6
    for said in ["429: slow down", "529: overloaded", "Bad gateway", "upstream", "timeout_seconds"]:
        assert said in ran.stderr


def test_a_permanent_error_stops_the_search_and_loses_nothing(own_lab, format):
    down = Response(503, "down\n\x1b[2J", {"retry-after": "0"})
    with Server([LOOK, LOOK], format) as server, Server(format=format) as elsewhere:
        flags = [*SINE, *server.flags(own_lab, "max_retries = 2"), "--run-id", "a"]
        moved = {"location": elsewhere.url.removesuffix(format.base) + format.path}
        cases = [
            (
                [None, Response(400, "the prompt is too long")],
                "status 400: the prompt is too long",
            ),
            ([Response(404, "no such model")], "check base_url and model"),
            ([Response(307, headers=moved)], "no redirect is followed"),
            ([Response(200, raw=b" " * (5 << 20))], "limit"),
            ([down] * 3, "status 503: down"),
        ]
        if isinstance(format, OpenAI):
            cases.append(([Response(429, "pay up", code="insufficient_quota")], "pay up"))
        for failures, expected in cases:
            server.failures, before = list(failures), len(server.requests)
            ran = search(own_lab, *flags)
            assert (ran.status, ran.record["stop_reason"]) == (1, "model_error")
            assert expected in ran.record["error"] and expected in ran.stderr
            assert len(server.requests) - before == len(failures) and ran.record["rounds"] == 1
            assert "\x1b" not in ran.stderr
        assert search(own_lab, *flags).record["rounds"] == 3
    assert not elsewhere.requests


def test_the_key_reaches_no_jail_no_output_and_no_store(lab, format):
    # It fails, and so tells the model its environment.
    snoop = submit("snoop", "{}[str(dict(np.lib._datasource.os.environ))]")
    script = [snoop, submit(rationale=f"the key is {KEY}"), f"It was {KEY}."]
    with Server(script, format) as server:
        flags = [*SINE, *server.flags(lab), "--follow"]
        server.failures = [Response(500, "-" * 480 + KEY, {"retry-after": "0"})]
        good = search(lab, *flags)
        lab.environment["MODEL_KEY"] = f"{KEY}-revoked\n"
        bad = search(lab, *flags)
    assert "'HOME'" in server.results[0]["error"]
    assert good.record["final_message"] == "It was [key]."
    assert "api_key_env names): Incorrect API key provided: [key]" in failure(bad)
    seen = good.stdout + good.stderr + bad.stdout + bad.stderr + json.dumps(server.requests)
    assert "sk-MA" not in seen and "MODEL_KEY" not in server.results[0]["error"]
    assert b"MARKED" not in stored(lab) and b"the key is [key]" in stored(lab)


def test_an_ensemble_takes_turns_by_weight_and_keeps_each_models_reasoning_apart(own_lab):
    with Server([LOOK] * 19) as one, Server([LOOK] * 19, Anthropic()) as other:
        tables = [one.table("often", "weight = 3"), other.table("seldom")]
        config = own_lab.write("both.toml", "".join(f"[[ensemble]]\n{text}" for text in tables))
        own_lab.environment["MODEL_KEY"] = KEY
        assert search(own_lab, *SINE, "--config", config).record["stop_reason"] == "finished"
    assert len(one.requests) + len(other.requests) == 20
    assert len(one.requests) > len(other.requests) > 1
    assert "thought of seldom" not in json.dumps(one.requests)
    assert "thought of often" not in json.dumps(other.requests)


def test_https_takes_only_a_certificate_that_the_host_trusts(own_lab):
    need("openssl", shutil.which("openssl"))
    for name in "server", "stranger":
        command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2
            -keyout {name}.key -out {name}.pem -subj /CN={name} -addext subjectAltName=IP:127.0.0.1
            -addext basicConstraints=critical,CA:FALSE"""
        subprocess.run(command.split(), cwd=own_lab.path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own_lab.path / "server.pem", own_lab.path / "server.key")
    with Server(tls=tls) as server:
        flags = [*SINE, *server.flags(own_lab)]
        own_lab.environment["SSL_CERT_FILE"] = "stranger.pem"
        refused = search(own_lab, *flags)
        assert "certificate" in failure(refused) and "trying again" not in refused.stderr
        assert not server.requests
        own_lab.environment["SSL_CERT_FILE"] = "server.pem"
        assert search(own_lab, *flags).record["final_message"] == "Done."


def test_a_bad_config_names_its_fault_and_quotes_no_key(own_lab):
    with Server() as server:
        own_lab.environment |= {"MODEL_KEY": KEY, "SPLIT_KEY": f"{KEY}\nmore"}
        good = f"[llm]\n{server.table()}"
        for text, expected in [
            ("[campaign]\nseed = 1", "it names no model"),
            (f'{good}api_key = "{KEY}"', "line 7: unknown field `api_key`"),
            (f"{good}api_key = {KEY}", "line 7: "),
            (f'{good}max_retries = "{KEY}"', "line 7: expected "),
            (good.replace("MODEL_KEY", KEY), "llm.api_key_env: the environment variable that it"),
            (good.replace("MODEL_KEY", "OTHER_KEY"), "variable OTHER_KEY is not set"),
            (good.replace("MODEL_KEY", "SPLIT_KEY"), "variable SPLIT_KEY holds a space"),
            (good.replace("openai-compatible", "codex"), "llm.provider: must be openai, "),
            (good.replace("http://", ""), "llm.base_url: must be a URL"),
            (good.replace("tiny-high", ""), "llm.model: is missing"),
            (f"{good}timeout_seconds = -1", "llm.timeout_seconds: must be above 0"),
            (f"{good}extra_body = {{ stream = true }}", "llm.extra_body.stream: cannot"),
            (f"[[ensemble]]\n{server.table()}weight = 0", "ensemble[0].weight: must be above 0"),
            (f"{good}[campaign]\nmax_rounds = 0", "line 8: expected a nonzero"),
        ]:
            ran = search(own_lab, *SINE, "--config", own_lab.write("bad.toml", text))
            assert ran.status == 2 and expected in ran.stderr and "MARKED" not in ran.stderr
        assert not server.requests and not own_lab.store.exists()

        text = "\ufeff" + f"{good}[execution]\nmemory_mb = 1024\n".replace("\n", "\r\n")
        ran = search(own_lab, *SINE, "--config", own_lab.write("windows.toml", text))
    assert ran.status == 0 and "[execution] is ignored" in ran.stderr
