"""The providers' APIs, as the test server speaks them.

`read` checks a request against the official SDK's types and the service's further rules, and gives
its turns. `reply` makes a reply, which the SDK's models must accept. The SDKs are imported on first
use, because that takes a second.
"""

import json
from dataclasses import dataclass, field

from support.sdk_types import check


@dataclass
class Turn:
    role: str
    # The text of a user's turn or of a tool's result.
    text: str = ""
    # For each call, its id, name and arguments. A tool's turn has only the id that it answers.
    calls: list = field(default_factory=list)
    # An assistant's turn as it was sent.
    raw: object = None


@dataclass
class Reply:
    model: str
    text: str | None
    # By id.
    calls: dict
    # None, "length", "refusal" or "content_filter".
    stop: str | None
    input_tokens: int


def as_text(arguments):
    """With spaces that would be lost if the client wrote the JSON again."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, indent=1)


class Chat:
    """Chat Completions, with the fields that vLLM adds."""

    provider, base, path = "openai-compatible", "/v1", "/v1/chat/completions"
    model = "tiny-high"

    def key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, response):
        kind = "server_error" if response.status >= 500 else "invalid_request_error"
        error = {"message": response.message, "type": kind, "param": None, "code": response.code}
        return {"error": error}

    def read(self, headers, body, issued):
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

        # A server takes back the fields that it added itself, and no others.
        standard = [self.standard(it) if issued(it) else it for it in body["messages"]]
        check(body | {"messages": standard}, CompletionCreateParamsNonStreaming)
        system, *messages = body["messages"]
        assert system["role"] == "system"
        turns = []
        for message in messages:
            assert message.get("tool_calls") != []
            assert isinstance(message["content"], str) or message["tool_calls"]
            calls = [
                (made["id"], made["function"]["name"], json.loads(made["function"]["arguments"]))
                for made in message.get("tool_calls", [])
            ]
            if message["role"] == "tool":
                calls = [message["tool_call_id"]]
            turns.append(Turn(message["role"], message["content"], calls, message))
        tools = [tool["function"] for tool in body["tools"]]
        return {tool["name"]: tool["parameters"] for tool in tools}, turns

    def standard(self, message):
        kept = {key: message[key] for key in ("role", "content", "refusal") if key in message}
        keys = "id", "type", "function"
        calls = [{key: made[key] for key in keys} for made in message.get("tool_calls", [])]
        return kept | {"tool_calls": calls}

    def think(self, message, thought):
        message["reasoning"] = thought

    def reply(self, reply):
        from openai.types.chat import ChatCompletion

        message = {"role": "assistant", "content": reply.text, "refusal": None, "tool_calls": []}
        for id, made in reply.calls.items():
            function = {"name": made.name, "arguments": as_text(made.arguments)}
            message["tool_calls"].append({"id": id, "type": "function", "function": function})
        self.think(message, f"thought of {reply.model}")
        reason = reply.stop or ("tool_calls" if reply.calls else "stop")
        if reason == "refusal":
            message["content"], message["refusal"], reason = None, reply.text, "stop"
        body = {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 0,
            "model": reply.model,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": self.usage(reply.input_tokens),
        }
        ChatCompletion.model_validate(body)
        return body, message

    def usage(self, tokens):
        return {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}


class OpenRouter(Chat):
    provider, base, path = "openrouter", "/api/v1", "/api/v1/chat/completions"

    def error(self, response):
        return {"error": {"code": response.code or response.status, "message": response.message}}

    def think(self, message, thought):
        message["reasoning_details"] = [{"type": "reasoning.encrypted", "data": thought}]


class Gemini(Chat):
    base, path = "/v1beta/openai/", "/v1beta/openai/chat/completions"
    model = "gemini-tiny"
    UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}

    def error(self, response):
        return [{"error": {"code": response.status, "message": response.message}}]

    def read(self, headers, body, issued):
        def is_known(message):
            first, *_ = message.get("tool_calls") or [None]
            assert not first or "extra_content" in first, "a call has no thought_signature"
            return issued(message) or first and first["extra_content"] == self.UNSIGNED

        return super().read(headers, body, is_known)

    def think(self, message, thought):
        for first in message["tool_calls"][:1]:
            first["extra_content"] = {"google": {"thought_signature": thought}}

    def usage(self, tokens):
        return super().usage(tokens) | {"completion_tokens": 4}


class Responses:
    """OpenAI's Responses, with a reasoning model."""

    provider, base, path = "openai", "/v1", "/v1/responses"
    model = "tiny-high"
    key, error = Chat.key, Chat.error

    def read(self, headers, body, issued):
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

        check(body, ResponseCreateParamsNonStreaming)
        assert "temperature" not in body and body["instructions"]
        assert body["store"] is False and "reasoning.encrypted_content" in body["include"]
        # Strict mode would refuse our schemas.
        assert all(tool["strict"] is False for tool in body["tools"])
        turns = []
        for item in body["input"]:
            if item.get("role") == "user":
                turns.append(Turn("user", item["content"]))
            elif item.get("type") == "function_call_output":
                turns.append(Turn("tool", item["output"], [item["call_id"]]))
            else:
                if turns[-1].role != "assistant":
                    turns.append(Turn("assistant", raw=[]))
                turns[-1].raw.append(item)
                if item.get("type") == "function_call":
                    made = item["call_id"], item["name"], json.loads(item["arguments"])
                    turns[-1].calls.append(made)
        for items in (turn.raw for turn in turns if turn.role == "assistant"):
            assert items[-1].get("type") != "reasoning", "reasoning without its following item"
            assert issued(items) or not any("id" in item for item in items), "no item has this id"
        return {tool["name"]: tool["parameters"] for tool in body["tools"]}, turns

    def reply(self, reply):
        from openai.types.responses import Response

        thought = {"encrypted_content": f"thought of {reply.model}", "summary": []}
        output = [{"type": "reasoning", "id": "rs_1", **thought}]
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            part = {"type": "refusal", "refusal": reply.text} if reply.stop == "refusal" else part
            phase = "commentary" if reply.calls else "final_answer"
            fields = {"id": "msg_1", "role": "assistant", "status": "completed", "phase": phase}
            output.append({"type": "message", "content": [part], **fields})
        for id, made in reply.calls.items():
            fields = {"call_id": id, "name": made.name, "arguments": as_text(made.arguments)}
            output.append({"type": "function_call", "id": f"fc_{id}", **fields})
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.stop)
        body = {
            "id": "resp_1",
            "object": "response",
            "created_at": 0,
            "model": reply.model,
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": reply.input_tokens,
                "input_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 0},
                "output_tokens": 10,
                "output_tokens_details": {"reasoning_tokens": 6},
                "total_tokens": reply.input_tokens + 10,
            },
        }
        Response.model_validate(body)
        return body, output


class Anthropic:
    provider, base, path = "anthropic", "", "/v1/messages"
    model = "tiny-high"

    def key(self, headers):
        return headers.get("x-api-key")

    def error(self, response):
        kinds = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}
        kind = kinds.get(response.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": response.message}}

    def read(self, headers, body, issued):
        from anthropic._constants import ANTHROPIC_API_VERSION
        from anthropic.types.message_create_params import MessageCreateParams

        check(body, MessageCreateParams)
        assert headers["anthropic-version"] == ANTHROPIC_API_VERSION
        assert body.get("stream") or body["max_tokens"] <= 21_333, "streaming is required"
        roles = [message["role"] for message in body["messages"]]
        assert roles == [*["user", "assistant"] * (len(roles) // 2), "user"]
        turns = []
        for message in body["messages"]:
            blocks = message["content"]
            assert blocks and all(block.get("text", "-").strip() for block in blocks)
            if message["role"] == "assistant":
                signatures = {block["signature"] for block in blocks if "thinking" in block}
                assert signatures <= {f"signed by {body['model']}"}, "invalid signature"
                assert "thinking" not in blocks[-1], "the final block cannot be thinking"
                uses = [block for block in blocks if block["type"] == "tool_use"]
                calls = [(use["id"], use["name"], use["input"]) for use in uses]
                turns.append(Turn("assistant", calls=calls, raw=blocks))
                continue
            turns += [
                Turn("user", block["text"])
                if block["type"] == "text"
                else Turn("tool", block["content"], [block["tool_use_id"]])
                for block in blocks
            ]
        return {tool["name"]: tool["input_schema"] for tool in body["tools"]}, turns

    def reply(self, reply):
        from anthropic.types import Message

        signed = {"thinking": f"thought of {reply.model}", "signature": f"signed by {reply.model}"}
        blocks = [{"type": "thinking", **signed}]
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        for index, (id, made) in enumerate(reply.calls.items()):
            blocks += [{"type": "redacted_thinking", "data": "c2VjcmV0"}] * (index > 0)
            blocks.append(
                {"type": "tool_use", "id": id, "name": made.name, "input": made.arguments}
            )
        reasons = {"length": "max_tokens", None: "tool_use" if reply.calls else "end_turn"}
        is_refused = reply.stop not in reasons
        tokens = {"input_tokens": reply.input_tokens - 70, "cache_read_input_tokens": 70}
        body = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": reply.model,
            "content": [],
            "stop_reason": reasons.get(reply.stop, "refusal"),
            "stop_details": {"type": "refusal", "explanation": reply.text} if is_refused else None,
            "usage": tokens | {"output_tokens": 10},
        }
        # In a stream, a call's input can be any text.
        valid = [block for block in blocks if not isinstance(block.get("input"), str)]
        Message.model_validate(body | {"content": valid})
        return body | {"content": blocks}, blocks

    def events(self, body):
        """The reply as a stream, with its texts in small pieces."""
        usage = body["usage"] | {"output_tokens": 1}
        start = body | {"content": [], "stop_reason": None, "stop_details": None, "usage": usage}
        yield {"type": "message_start", "message": start}
        yield {"type": "ping"}
        for index, block in enumerate(body["content"]):
            empty = {key: "" for key in ("text", "thinking", "signature") if key in block}
            deltas = [
                {"type": f"{key}_delta", key: piece}
                for key in empty
                for piece in ([block[key]] if key == "signature" else pieces(block[key]))
            ]
            if "input" in block:
                empty = {"input": {}}
                texts = ["", *pieces(as_text(block["input"] or ""))]
                deltas = [{"type": "input_json_delta", "partial_json": text} for text in texts]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            yield {"type": "content_block_stop", "index": index}
        delta = {key: body[key] for key in ("stop_reason", "stop_details")}
        usage = {"input_tokens": None, "output_tokens": 10}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]
