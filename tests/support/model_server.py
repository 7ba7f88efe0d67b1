"""A model's server on loopback. It speaks one of the APIs in `model_apis`, refuses a request that
the real service would, and says what a test's script says.

A script is a list with a step for each round of a conversation. A step is a text, a call, a list of
calls, or a function that makes one of these from the results so far.
"""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.model_apis import Chat, Reply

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
class Stopped:
    """A step that ends in "length", "refusal" or "content_filter"."""

    reason: str
    step: object


def CutOff(step):
    return Stopped("length", step)


@dataclass
class Response:
    """What is sent in place of a reply. With no status, the connection is closed."""

    status: int | None = None
    message: str = ""
    headers: dict = field(default_factory=dict)
    code: str | int | None = None
    raw: bytes | None = None


def stream(events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, raw=text.encode(), headers={"content-type": "text/event-stream"})


def without_calls(value):
    """All of a turn that a client may not repair."""
    if isinstance(value, list):
        return [without_calls(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item not in (None, "", [])}
    return {key: without_calls(kept[key]) for key in kept.keys() - {"name", "arguments", "input"}}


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
        except (AssertionError, LookupError, ValueError) as error:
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
        self.script, self.format = list(script), format or Chat()
        # Imports the SDK now, so that no request is held up by it.
        self.format.reply(Reply("", "", {}, None, TOKENS["input_tokens"]))
        # Each takes the place of one reply. It may be a function, which may return None.
        self.failures = []
        self.requests, self.refused, self.openings = [], [], []
        # Each reply as it was sent, and for each call's id, the turns up to that call.
        self.issued, self.histories = [], {}
        # Counts the tokens of a request.
        self.count = lambda body: TOKENS["input_tokens"]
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
        turns = self.read(headers, body)
        rounds = sum(turn.role == "assistant" for turn in turns)
        if rounds == 0:
            self.openings.append(turns[0].text)
        step = self.script[rounds] if rounds < len(self.script) else "Done."
        step = step(self.results) if callable(step) else step
        stop, step = (step.reason, step.step) if isinstance(step, Stopped) else (None, step)
        parts = step if isinstance(step, list) else [step]
        text = next((part for part in parts if isinstance(part, str)), None)
        calls = enumerate(part for part in parts if isinstance(part, Call))
        calls = {f"call_{body['model']}_{rounds}_{index}": made for index, made in calls}
        reply, raw = self.format.reply(Reply(body["model"], text, calls, stop, self.count(body)))
        self.issued.append(raw)
        self.histories |= dict.fromkeys(calls, turns)
        return stream(self.format.events(reply)) if body.get("stream") else reply

    def read(self, headers, body):
        """Checks the rules that all the APIs share."""
        issued = [without_calls(raw) for raw in self.issued]
        tools, turns = self.format.read(headers, body, lambda raw: without_calls(raw) in issued)
        assert all(schema["type"] == "object" for schema in tools.values())
        assert turns[0].role == "user" and turns[-1].role != "assistant"
        results, waiting, ids = [], [], []
        for index, turn in enumerate(turns):
            if turn.role == "tool":
                assert turn.calls == [waiting.pop(0)]
                results.append(json.loads(turn.text))
                continue
            assert not waiting
            for id, name, arguments in turn.calls:
                assert WORD.fullmatch(id) and WORD.fullmatch(name) and isinstance(arguments, dict)
                if id in self.histories:
                    assert without_calls(turn.raw) in issued, "a turn was modified"
                    assert turns[:index] == self.histories[id], "the turns before it were modified"
                waiting.append(id)
            ids += waiting
        assert not waiting and len(ids) == len(set(ids))
        self.tools, self.results = list(tools), results
        return turns

    def table(self, model=None, more=""):
        return (
            f'provider = "{self.format.provider}"\nmodel = "{model or self.format.model}"\n'
            f'base_url = "{self.url}"\napi_key_env = "MODEL_KEY"\n{more}\n'
        )

    def flags(self, lab, more=""):
        """Those that send a search here. `more` goes on in the config's `[llm]`."""
        lab.environment["MODEL_KEY"] = KEY
        return "--config", lab.write("model.toml", f"[llm]\n{self.table(more=more)}")
