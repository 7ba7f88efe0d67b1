"""The HTTP providers, their errors, their keys and the config file."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest

from support.lab import need
from support.model_apis import Anthropic, Chat, Gemini, OpenRouter, Reply, Responses
from support.model_server import KEY, TOKENS, Call, CutOff, Response, Server, call, stream
from support.proxies import Proxy
from support.sdk_types import problem
from support.searching import SINE, payloads, search, stored, submit

LOOK = call("query_archive", limit=1)


@pytest.fixture(params=[Chat, Responses, Anthropic])
def format(request):
    return request.param()


def sent(server):
    return json.dumps(server.requests)


def failure(ran):
    assert (ran.status, ran.record["stop_reason"]) == (1, "model_error")
    assert ran.record["error"] in ran.stderr
    return ran.record["error"]


def test_the_sdks_types_refuse_what_they_do_not_declare():
    from openai.types.responses.response_create_params import ResponseCreateParams

    item = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    assert not problem({"input": [item], "max_output_tokens": 9}, ResponseCreateParams)
    for wrong in [
        {"max_tokens": 9},
        {"store": 0},
        {"input": [item | {"arguments": {}}]},
        {"input": [item | {"extra_content": {}}]},
        {"tools": [{"type": "function", "name": "f", "parameters": {}}]},
    ]:
        assert problem(wrong, ResponseCreateParams)


@pytest.mark.parametrize("api", [Chat, OpenRouter, Gemini, Responses, Anthropic])
def test_a_reply_goes_back_as_it_came_even_after_a_resume(own_lab, api):
    script = [["Two calls.", submit(), LOOK], CutOff("Let me th"), call("query_archive"), "A warp."]
    with Server(script, api()) as server:
        flags = [*SINE, *server.flags(own_lab), "--run-id", "a"]
        search(own_lab, *flags, "--max-rounds", 1)
        ran = search(own_lab, *flags)
    summary, last = ran.record, server.requests[-1]
    assert (ran.status, summary["stop_reason"], summary["tool_calls"]) == (0, "finished", 3)
    assert summary["final_message"] == "A warp." and "cut off" in ran.stderr
    assert summary["usage"] == {key: 4 * count for key, count in TOKENS.items()}
    assert summary["best"]["score"] == server.results[0]["score"] and "440 tokens" in ran.stderr
    assert last["model"] == api.model and len(server.tools) == 10
    for raw in server.issued[0], server.issued[2]:
        assert json.dumps(raw)[1:-1] in json.dumps(last)
    events = payloads(own_lab, "events")
    assert [event["original"] for event in events if "original" in event] == server.issued
    limits = {key: last[key] for key in last if "tokens" in key or key == "stream"}
    assert limits == ({"max_tokens": 32_000, "stream": True} if api is Anthropic else {})


def test_max_tokens_limits_a_reply_in_every_api(own_lab, format):
    with Server([LOOK], format) as server:
        flags = server.flags(own_lab, "extra_body = { max_tokens = 99 }")
        assert search(own_lab, *flags, "--check").status == 0
    last = server.requests[-1]
    assert last["max_output_tokens" if format.provider == "openai" else "max_tokens"] == 99
    assert "stream" not in last


def test_a_call_that_is_cut_off_or_malformed_goes_back_to_the_model(own_lab, format):
    mistakes = [call("functions.look" * 9), Call("query_archive", '{"limit": ')]
    script = [CutOff([LOOK, submit("partial")]), mistakes, submit("whole")]
    with Server(script, format) as server:
        summary = search(own_lab, *SINE, *server.flags(own_lab)).record
    before, partial, odd, broken, whole = server.results
    assert before["ok"] and whole["ok"] and summary["best"]["name"] == "whole"
    assert "cut off" in partial["error"] and 'no tool "functions.look' in odd["error"]
    assert "not valid JSON" in broken["error"]


def test_a_stream_that_breaks_off_is_retried(own_lab):
    api = Anthropic()
    events = list(api.events(api.reply(Reply("tiny-high", None, {"c": submit()}, None, 100))[0]))
    broken = [events[:-1], [*events[:5], api.error(Response(529, "Overloaded"))]]
    with Server([LOOK], api) as server:
        server.failures = [stream(part) for part in broken]
        for response in server.failures:
            response.headers["retry-after"] = "0"
        ran = search(own_lab, *SINE, *server.flags(own_lab))
    assert (ran.status, ran.record["tool_calls"], ran.record["best"]) == (0, 1, None)
    assert ran.stderr.count("trying again") == 2
    assert "with the error overloaded_error: Overloaded" in ran.stderr


def test_openrouters_errors_are_read_whatever_the_status(own_lab):
    now = {"retry-after": "0"}
    error = {"code": 502, "message": "Provider returned error", "metadata": {"raw": "it broke"}}
    partial = {"message": {"content": "I wi"}, "finish_reason": "error"}
    bodies = [{"choices": [partial | {"error": error}]}, {"choices": [partial]}]
    with Server(format=OpenRouter()) as server:
        flags = [*SINE, *server.flags(own_lab)]
        server.failures = [
            Response(402, "credit is held", now),
            *(Response(200, headers=now, raw=json.dumps(body).encode()) for body in bodies),
        ]
        ran = search(own_lab, *flags)
        assert ran.record["final_message"] == "Done." and "error: it broke" in ran.stderr
        for response in Response(402, "you can afford 9"), Response(200, "no credit", code=402):
            server.failures = [response]
            assert "add credit" in failure(search(own_lab, *flags))
    assert len(server.requests) == 6


def test_a_proxy_is_used_or_the_command_stops(own_lab):
    with Server([LOOK]) as server, Proxy(server) as proxy:
        loopback = server.table()
        # To parlatory this is a name. The C library reads it as 127.0.0.1, with no lookup.
        remote = loopback.replace("127.0.0.1", "127.1")
        usual = own_lab.environment | {"MODEL_KEY": KEY}

        def check(table, **variables):
            proxy.targets.clear()
            server.requests.clear()
            own_lab.environment = usual | variables
            config = own_lab.write("model.toml", f"[llm]\n{table}")
            ran = search(own_lab, "--check", "--config", config)
            assert "secret" not in ran.stdout + ran.stderr
            return ran.status, len(server.requests), set(proxy.targets)

        named, resolved = ({f"{host}:{server.server_port}"} for host in ("127.1", "127.0.0.1"))
        socks = f"socks5h://{proxy.address}"
        assert check(remote, ALL_PROXY=socks) == (0, 2, named)
        assert check(remote, all_proxy=f"socks5://{proxy.address}") == (0, 2, resolved)
        assert check(remote, http_proxy=f"http://me:secret@{proxy.address}") == (0, 2, named)
        assert check(remote, ALL_PROXY=socks, NO_PROXY="other.test, 127.1") == (0, 2, set())
        assert check(loopback, ALL_PROXY=socks) == (0, 2, set())
        assert check(remote, ALL_PROXY=f"socks6://me:secret@{proxy.address}") == (2, 0, set())
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            down = f"socks5h://me:secret@127.0.0.1:{closed.getsockname()[1]}"
            assert check(remote, ALL_PROXY=down) == (1, 0, set())


def test_a_proxy_that_refuses_a_tunnel_is_named_with_the_way_around_it(own_lab):
    with Server([LOOK]) as server, Proxy(server) as proxy:
        config = own_lab.write("model.toml", f"[llm]\n{server.table()}".replace("0.0.1", "1"))
        own_lab.environment |= {"MODEL_KEY": KEY, "http_proxy": f"http://{proxy.address}"}
        for status, advice in (403, "only to port 443"), (407, "a password"), (503, "can reach"):
            proxy.refusal = b"%d No" % status
            error = search(own_lab, "--check", "--config", config).record["error"]
            assert f"the proxy in http_proxy: the proxy gave status {status} when" in error
            assert advice in error and "NO_PROXY" in error and not server.requests
        own_lab.environment["NO_PROXY"] = "127.1"
        assert search(own_lab, "--check", "--config", config).status == 0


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
            Response(200, "upstream failed", now, code="server_error"),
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
            ([Response(200, raw=b" " * (33 << 20))], "limit"),
            ([down] * 3, "status 503: down"),
        ]
        if not isinstance(format, Anthropic):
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


def test_an_ensemble_takes_turns_by_weight_and_keeps_each_models_fields_apart(own_lab):
    apis = {"often": Chat, "gemini-1": Gemini, "gpt": Responses, "claude": Anthropic}
    with ExitStack() as stack:
        script = [["I look.", LOOK, LOOK]] * 29
        servers = {name: stack.enter_context(Server(script, api())) for name, api in apis.items()}
        tables = [
            server.table(name, "weight = 3" * (name == "often")) for name, server in servers.items()
        ]
        config = own_lab.write("all.toml", "".join(f"[[ensemble]]\n{text}" for text in tables))
        own_lab.environment["MODEL_KEY"] = KEY
        ran = search(own_lab, *SINE, "--config", config, "--max-rounds", 30)
    often, *others = (len(server.requests) for server in servers.values())
    assert ran.record["stop_reason"] == "finished" and often + sum(others) == 30
    assert often > max(others) and min(others) > 1
    for name, server in servers.items():
        seen = re.findall(r"(?:thought of |signed by |call_(?!id|output))([^_\"]+)", sent(server))
        assert set(seen) == {name}


def test_two_servers_of_a_model_with_one_name_are_kept_apart(own_lab):
    # Each would refuse the other's kind of reasoning.
    with Server([LOOK] * 9) as one, Server([LOOK] * 9, OpenRouter()) as other:
        tables = [one.table(), other.table().replace("openrouter", "openai-compatible")]
        config = own_lab.write("both.toml", "".join(f"[[ensemble]]\n{text}" for text in tables))
        own_lab.environment["MODEL_KEY"] = KEY
        one.count, other.count = (lambda body: 2 * len(str(body)) | 1), lambda body: 100
        search(own_lab, *SINE, "--config", config, "--run-id", "a", "--max-rounds", 8)
        assert '"reasoning"' in sent(one) and '"reasoning_details"' in sent(other)

        # The second goes on alone, and counts fewer tokens than the first did.
        other.count = lambda body: len(str(body)) | 1
        own_lab.write("both.toml", f"[llm]\n{tables[1]}")
        ran = search(own_lab, *SINE, "--config", config, "--run-id", "a")
    assert ran.record["stop_reason"] == "finished" and '"reasoning"' not in sent(other)
    assert json.dumps(other.requests[-1]).count('"reasoning_details"') == len(other.issued) - 1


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
