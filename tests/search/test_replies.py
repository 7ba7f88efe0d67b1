"""What a search makes of a model's replies: refusals, truncation, token budgets and `--check`."""

import json

import pytest

from support.model_apis import Anthropic, Chat, Responses
from support.model_server import KEY, Call, CutOff, Response, Server, Stopped, call
from support.searching import SINE, search, submit

LOOK = call("query_archive", limit=1)


def ending(ran):
    kinds = [failure["kind"] for failure in ran.record["failed_replies"]]
    return ran.status, ran.record["stop_reason"], kinds


@pytest.mark.parametrize("format", [Chat(), Responses(), Anthropic()], ids=lambda it: it.provider)
def test_a_reply_that_is_no_answer_fails_the_search_until_a_resumed_one_gets_past(own_lab, format):
    filtered = "refusal" if format.provider == "anthropic" else "content_filter"
    with Server(format=format) as server:
        flags = [*SINE, *server.flags(own_lab), "--run-id", "a"]
        for step, kind, said in [
            (Stopped("refusal", "I won't.\x1b[2J"), "refusal", "refused to answer: I won't."),
            (Stopped("content_filter", submit()), filtered, "error: the "),
            ("", "empty_reply", "error: the model's reply was empty"),
        ]:
            server.script = [LOOK, step]
            ran = search(own_lab, *flags)
            assert ending(ran) == (1, kind, [kind]) and ran.record["tool_calls"] == 1
            assert said in ran.stderr and "\x1b" not in ran.stderr
        server.script = [LOOK, LOOK]
        assert ending(search(own_lab, *flags)) == (0, "finished", [])
    assert server.requests[1:5] == [server.requests[1]] * 4


def test_a_refusal_is_named_but_does_not_fail_a_search_that_found_a_kernel(own_lab):
    refusal = Stopped("refusal", "No.")
    evolve = ["--strategy", "evolutionary", "--iterations", 2]
    with Server([submit(), refusal]) as server:
        flags = [*SINE, *server.flags(own_lab)]
        ran = search(own_lab, *flags)
        assert ending(ran) == (0, "refusal", ["refusal"])
        assert "warning: the model refused to answer: No." in ran.stderr
        assert ending(search(own_lab, *flags, *evolve)) == (0, "finished", ["refusal"] * 2)
        steps = [refusal, "I have no idea."]
        server.script = [lambda _: steps.pop(0)]
        assert ending(search(own_lab, *flags, *evolve)) == (1, "refusal", ["refusal"])


@pytest.mark.parametrize("format", [Chat(), Responses(), Anthropic()], ids=lambda it: it.provider)
def test_a_model_that_only_thinks_until_its_limit_gets_one_more_try(own_lab, format):
    with Server([CutOff(None)] * 9, format) as server:
        ran = search(own_lab, *SINE, *server.flags(own_lab))
    assert ending(ran) == (1, "empty_reply", ["empty_reply"]) and len(server.requests) == 2
    assert "raise extra_body.max_tokens" in ran.stderr


def test_a_reply_that_is_cut_off_with_no_round_left_has_failed(own_lab):
    evolve = ["--strategy", "evolutionary", "--iterations", 2, "--rounds-per-iteration", 1]
    with Server() as server:
        flags = [*SINE, *server.flags(own_lab)]
        for step, budget, kinds in [
            (None, evolve, ["empty_reply"] * 2),
            (None, ["--max-tokens", 1], ["empty_reply"]),
            ("<think>", ["--max-rounds", 1], ["incomplete_reply"]),
            (LOOK, ["--max-tool-calls", 1], ["incomplete_reply"]),
        ]:
            server.script = [CutOff(step)]
            assert ending(search(own_lab, *flags, *budget)) == (1, kinds[0], kinds)


def test_a_policys_block_ends_only_its_conversation(own_lab):
    error = {"code": "bio_policy", "message": "flagged"}
    failed = {"status": "failed", "error": error, "output": [], "usage": {"input_tokens": 7}}
    with Server([submit()], Responses()) as server:
        server.failures = [
            Response(200, raw=json.dumps(failed).encode()),
            Response(400, "flagged", code="cyber_policy"),
        ]
        evolve = ["--strategy", "evolutionary", "--iterations", 3]
        ran = search(own_lab, *SINE, *server.flags(own_lab), *evolve)
    assert ending(ran) == (0, "finished", ["content_filter"] * 2)
    assert "bio_policy: flagged" in ran.stderr and ran.record["usage"]["input_tokens"] == 207


def test_a_resumed_evolution_asks_again_in_every_conversation_that_failed(own_lab):
    evolve = ["--strategy", "evolutionary", "--iterations", 3, "--rounds-per-iteration", 2]
    no = Stopped("refusal", "No.")
    with Server() as server:
        flags = [*SINE, *server.flags(own_lab), *evolve, "--run-id", "a"]

        def resume(*steps):
            left = list(steps)
            server.script = [lambda _: left.pop(0)] * 2
            ran = search(own_lab, *flags)
            assert not left
            return *ending(ran), ran.record["rounds"]

        assert resume(LOOK, no, LOOK, LOOK, LOOK, "") == (
            (1, "empty_reply", ["refusal", "empty_reply"], 6)
        )
        assert resume(LOOK, no) == (1, "refusal", ["refusal"], 6)
        server.failures = [Response(400, "not now")]
        assert resume() == (1, "model_error", ["refusal"], 5)
        assert resume("Done.") == resume() == (0, "finished", [], 6)
        assert search(own_lab, *flags).record["usage"]["input_tokens"] == 900
    assert server.requests[6:] == [server.requests[index] for index in (5, 1, 1, 1)]


def test_a_budget_of_tokens_stops_the_search_and_a_larger_one_goes_on(own_lab):
    with Server([LOOK] * 9) as server:
        flags = [*SINE, *server.flags(own_lab, "[campaign]\nmax_tokens = 220"), "--run-id", "a"]

        def tally(*more):
            ran = search(own_lab, *flags, *more)
            return ran.status, ran.record["stop_reason"], ran.record["tool_calls"]

        assert tally() == tally() == (0, "max_tokens", 2)
        assert tally("--max-tokens", 221) == (0, "max_tokens", 3) and len(server.requests) == 3
        uncounted = json.dumps({"choices": [{"message": {"content": "Done."}}]}).encode()
        server.failures = [Response(200, raw=uncounted)]
        ran = search(own_lab, *flags, "--max-tokens", 999)
    assert ran.status == 1 and "reports no token counts" in ran.record["error"]


def test_a_server_that_cuts_the_prompt_stops_the_search(own_lab):
    def size(body):
        return len(json.dumps(body)) // 4

    with Server([LOOK] * 4) as server:
        flags = [*SINE, *server.flags(own_lab), "--run-id", "a"]
        server.count = lambda body: min(size(body), 1024)
        assert "read only 1024 tokens" in search(own_lab, *flags, "--check").record["error"]
        server.requests.clear()
        server.count = lambda body: min(size(body), size(server.requests[:2][-1]))
        ran = search(own_lab, *flags)
        assert (ran.status, ran.record["rounds"]) == (1, 2)
        assert "OLLAMA_CONTEXT_LENGTH" in ran.record["error"]
        server.flags(own_lab, "allow_truncation = true")
        assert search(own_lab, *flags, "--max-rounds", 3).record["rounds"] == 3
        server.flags(own_lab)
        server.count = size
        assert ending(search(own_lab, *flags)) == (0, "finished", [])


def test_check_tries_each_model_and_writes_nothing(own_lab):
    with Server([LOOK], Responses()) as good, Server(["Hello\x1b[2J"], Anthropic()) as bad:
        own_lab.environment["MODEL_KEY"] = KEY
        tables = [bad.table("mute"), good.table("able")]
        config = own_lab.write("both.toml", "".join(f"[[ensemble]]\n{text}" for text in tables))
        ran = own_lab("kernel", "search", "--check", "--config", config)
        first, second = ran.stdout.splitlines()
        assert first.startswith("anthropic/mute: failed: the model called no tool")
        assert second == "openai/able: ok: it made a tool call and took the result, in 220 tokens"
        assert ran.status == 1 and "\x1b" not in ran.stdout and len(good.tools) == 11
        ran = search(own_lab, *SINE, *good.flags(own_lab), "--check")
    assert (ran.status, ran.record["ok"], len(good.requests)) == (0, True, 4)
    assert not own_lab.store.exists()
    assert "--config" in own_lab("kernel", "search", "--check").stderr


def test_check_says_what_is_wrong(own_lab):
    with Server() as server:
        flags = [*server.flags(own_lab), "--check"]
        for script, failures, expected in [
            ([], [Response(404, "no such model")], "check base_url and model"),
            ([], [Response(503, "loading")], "status 503: loading"),
            ([Stopped("refusal", "No.")], [], "refused to answer: No."),
            ([CutOff(LOOK)], [], "raise extra_body.max_tokens"),
            ([LOOK, CutOff(None)], [], "not the next reply: the model's reply was empty: it was"),
            ([Call("query_archive", "{")], [], "not valid JSON"),
            ([call("search")], [], '"search", which is not a tool'),
            ([LOOK], [None, Response(400, "no signature")], "not the next reply: 127.0.0.1"),
        ]:
            server.script, server.failures = script, failures
            ran = search(own_lab, *flags)
            assert (ran.status, ran.record["ok"]) == (1, False) and expected in ran.record["error"]


def test_check_needs_token_counts_only_for_a_budget_of_tokens(own_lab):
    with Server([LOOK]) as server:
        budget = "[campaign]\nmax_tokens = 9"
        assert search(own_lab, *server.flags(own_lab, budget), "--check").status == 0
        server.format.usage = lambda _: None
        assert search(own_lab, *server.flags(own_lab), "--check").status == 0
        for more, flags in (budget, []), ("", ["--max-tokens", 9]):
            ran = search(own_lab, *server.flags(own_lab, more), "--check", *flags)
            assert ran.status == 1 and "reports no token counts" in ran.record["error"]
