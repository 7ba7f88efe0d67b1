"""A model's server on loopback. It keeps to the documented format of OpenAI's Chat Completions or
of Anthropic's Messages, refuses a request that does not, and says what a test's script says.

A script is a list with a step for each round of a conversation. A step is a text, a call, a list of
calls, or a function that makes one of these from the results so far.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-MARKED/0123456789abcdef"
WORD = re.compile(r"[A-Za-z0-9_-]{1,64}")
TOKENS = {"input_tokens": 100, "output_tokens": 10}


@dataclass
class Call:
    name: str
    # A text is sent as it is.
    arguments: object


def call(tool, /, **arguments):
    return Call(tool, arguments)


@dataclass
class CutOff:
    step: object


@dataclass
class Response:
    """What is sent in place of a reply. With no status, the connection is closed."""

    status: int | None = None
    message: str = ""
    headers: dict = field(default_factory=dict)
    code: str | None = None
    raw: bytes | None = None


class OpenAI:
    provider, base, path = "openai-compatible", "/v1", "/v1/chat/completions"

    def key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, response):
        kind = "server_error" if response.status >= 500 else "invalid_request_error"
        error = {"message": response.message, "type": kind, "param": None, "code": response.code}
        return {"error": error}

    def read(self, headers, body):
        """The names of the tools, the opening message, the rounds so far and the tools' results."""
        system, opening, *rest = body["messages"]
        assert (system["role"], opening["role"]) == ("system", "user")
        tools = [tool["function"] for tool in body["tools"] if tool["type"] == "function"]
        assert all(tool["parameters"]["type"] == "object" for tool in tools)
        rounds, results, waiting = 0, [], []
        for message in rest:
            assert isinstance(message["content"], str)
            if message["role"] == "tool":
                assert message["tool_call_id"] == waiting.pop(0)
                results.append(json.loads(message["content"]))
                continue
            assert not waiting and message.get("tool_calls") != []
            rounds += message["role"] == "assistant"
            for made in message.get("tool_calls", []):
                assert made["type"] == "function" and WORD.fullmatch(made["function"]["name"])
                assert isinstance(json.loads(made["function"]["arguments"]), dict)
                waiting.append(made["id"])
        assert not waiting and body["messages"][-1]["role"] != "assistant"
        return [tool["name"] for tool in tools], opening["content"], rounds, results

    def reply(self, model, text, calls, cut_off):
        message = {"role": "assistant", "content": text, "refusal": None}
        for name, made in calls.items():
            given = made.arguments
            function = {
                "name": made.name,
                "arguments": given if isinstance(given, str) else json.dumps(given),
            }
            message.setdefault("tool_calls", []).append(
                {"id": name, "type": "function", "function": function}
            )
            message["reasoning_content"] = f"thought of {model}"
        reason = "length" if cut_off else "tool_calls" if calls else "stop"
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "model": model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }


class Anthropic:
    provider, base, path = "anthropic", "", "/v1/messages"

    def key(self, headers):
        return headers.get("x-api-key")

    def error(self, response):
        kinds = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(response.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": response.message}}

    def read(self, headers, body):
        assert headers["anthropic-version"] == "2023-06-01"
        assert body["max_tokens"] > 0 and isinstance(body["system"], str)
        assert all(tool["input_schema"]["type"] == "object" for tool in body["tools"])
        messages, results, waiting = body["messages"], [], []
        assert [message["role"] for message in messages] == [
            *["user", "assistant"] * (len(messages) // 2),
            "user",
        ]
        for message in messages:
            blocks = message["content"]
            assert blocks and all(block.get("text", "-").strip() for block in blocks)
            answers = blocks[: len(waiting)]
            assert [block["tool_use_id"] for block in answers] == waiting
            results += [json.loads(block["content"]) for block in answers]
            uses = [block for block in blocks if block["type"] == "tool_use"]
            assert all(isinstance(block["input"], dict) for block in uses)
            waiting = [block["id"] for block in uses]
            assert all(WORD.fullmatch(block[key]) for block in uses for key in ("id", "name"))
        names = [tool["name"] for tool in body["tools"]]
        return names, messages[0]["content"][0]["text"], len(messages) // 2, results

    def reply(self, model, text, calls, cut_off):
        blocks = [{"type": "text", "text": text}] if text else []
        if calls:
            blocks = [{"type": "thinking", "thinking": f"thought of {model}", "signature": "c2ln"}]
        blocks += [
            {"type": "tool_use", "id": name, "name": made.name, "input": made.arguments}
            for name, made in calls.items()
        ]
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": "max_tokens" if cut_off else "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": 30, "cache_read_input_tokens": 70, "output_tokens": 10},
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        try:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        except ValueError:
            return  # The client was killed.
        server.requests.append(body)
        response = server.failures.pop(0) if server.failures else None
        answer = response() if callable(response) else response
        try:
            answer = answer or server.answer(self.path, self.headers, body)
        except (AssertionError, LookupError) as error:
            server.refused.append(error)
            answer = Response(400, repr(error))
        if not isinstance(answer, Response):
            answer = Response(200, raw=json.dumps(answer).encode())
        if answer.status is None:
            return
        data = answer.raw or json.dumps(server.format.error(answer)).encode()
        # JSON may escape a slash, and some servers do.
        data = data.replace(b"/", b"\\/")
        self.send_response(answer.status)
        usual = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(data)
        except OSError:
            pass  # The client has stopped waiting.

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, script=(), format=None, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.format = list(script), format or OpenAI()
        # Each takes the place of one reply. It may be a function, which may return None.
        self.failures = []
        self.requests, self.refused, self.openings = [], [], []
        # Of the latest request.
        self.tools, self.results = [], []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}{self.format.base}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        assert not self.refused

    def answer(self, path, headers, body):
        assert path == self.format.path and headers["content-type"] == "application/json"
        if (key := self.format.key(headers)) != KEY:
            return Response(401, f"Incorrect API key provided: {key}", code="invalid_api_key")
        self.tools, opening, rounds, self.results = self.format.read(headers, body)
        if rounds == 0:
            self.openings.append(opening)
        step = self.script[rounds] if rounds < len(self.script) else "Done."
        step = step(self.results) if callable(step) else step
        cut_off = isinstance(step, CutOff)
        step = step.step if cut_off else step
        if isinstance(step, str):
            return self.format.reply(body["model"], step, {}, cut_off)
        calls = enumerate(step if isinstance(step, list) else [step])
        calls = {f"call.{rounds}.{index}": made for index, made in calls}
        return self.format.reply(body["model"], None, calls, cut_off)

    def table(self, model="tiny-high", more=""):
        return (
            f'provider = "{self.format.provider}"\nmodel = "{model}"\nbase_url = "{self.url}"\n'
            f'api_key_env = "MODEL_KEY"\n{more}\n'
        )

    def flags(self, lab, more=""):
        """Those that send a search here. `more` goes on in the config's `[llm]`."""
        lab.environment["MODEL_KEY"] = KEY
        return "--config", lab.write("model.toml", f"[llm]\n{self.table(more=more)}")
