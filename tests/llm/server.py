"""A loopback server that speaks both providers' protocols, and misbehaves on request."""

import hashlib
import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789abcdef"
INPUT_TOKENS = 500
FACTORY_TOKENS = 9_000
OUTPUT_TOKENS = 20


@dataclass
class Says:
    """A reply with status 200. With no text, it follows the schema."""

    text: str | None = None
    stop: str = "done"
    tokens: tuple[int, int] | None = (INPUT_TOKENS, OUTPUT_TOKENS)
    message: dict = field(default_factory=dict)
    """Fields that replace those of the message."""
    usage: dict | None = None
    calls: list = field(default_factory=list)
    """For a request with tools: each call's name and arguments."""


@dataclass
class Fails:
    status: int
    body: str = '{"error": {"message": "it broke"}}'
    kind: str = "application/json"


@dataclass
class Hangs:
    pass


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def schema(self):
        if "response_format" in self.body:
            return self.body["response_format"]["json_schema"]["schema"]
        return self.body["output_config"]["format"]["schema"]

    @property
    def text(self):
        return "\n".join(message["content"] for message in self.body["messages"])

    @property
    def from_factory(self):
        return "tools" in self.body or "mutation" in self.schema["properties"]


def instance(schema, number):
    """A value that fits the schema, picked by a number."""
    if "anyOf" in schema:
        listed = [
            branch for branch in schema["anyOf"] if "value" in branch["properties"]
        ]  # these are always legal
        return instance(listed[number % len(listed)], number // 97)
    if "enum" in schema:
        return schema["enum"][number % len(schema["enum"])]
    if schema["type"] == "object":
        return {name: instance(inner, number) for name, inner in schema["properties"].items()}
    return f"thought {number % 1000}" if schema["type"] == "string" else number % 7 / 2


@dataclass
class Server:
    """``script`` is used up first; then ``behave`` decides. A reply depends only on the request."""

    script: list = field(default_factory=list)
    behave: object = lambda seen: Says()
    seen: list = field(default_factory=list)
    models: list = field(default_factory=list)

    def __enter__(self):
        self._lock = threading.Lock()
        self._closing = threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send(Fails(200, json.dumps({"data": outer.models})) if outer.models else Fails(404))

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                headers = {name.lower(): value for name, value in self.headers.items()}
                answer = outer._answer(Seen(self.path, headers, body))
                if answer is not None:
                    self.send(answer)

            def send(self, answer):
                self.send_response(answer.status)
                self.send_header("Content-Type", answer.kind)
                self.send_header("retry-after-ms", "1")
                self.send_header("Content-Length", str(len(answer.body.encode())))
                self.end_headers()
                self.wfile.write(answer.body.encode())

            def log_message(self, *_):
                pass

        class Http(ThreadingHTTPServer):
            request_queue_size = 64

        self._http = Http(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, seen):
        with self._lock:
            self.seen.append(seen)
            scripted = self.script.pop(0) if self.script else None
        act = scripted or self.behave(seen)
        if isinstance(act, Hangs):
            self._closing.wait()
            return None
        if isinstance(act, Fails):
            return act
        if "tools" in seen.body:
            return Fails(200, json.dumps(_call_tools(seen, act)))
        number = int(hashlib.sha256(seen.text.encode()).hexdigest()[:12], 16)
        text = json.dumps(instance(seen.schema, number)) if act.text is None else act.text
        if (
            act.tokens == (INPUT_TOKENS, OUTPUT_TOKENS) and seen.from_factory
        ):  # or its long prompt would seem cut
            act = replace(act, tokens=(FACTORY_TOKENS, OUTPUT_TOKENS))
        speak = _anthropic if seen.path.endswith("/messages") else _openai
        reply = speak(text, act)
        (reply["choices"][0]["message"] if "choices" in reply else reply).update(act.message)
        return Fails(200, json.dumps(reply | ({"usage": act.usage} if act.usage else {})))


def _call_tools(seen, act):
    act = replace(act, tokens=(len(json.dumps(seen.body)) // 3, OUTPUT_TOKENS))
    ids = [f"call-{len(seen.body['messages'])}-{number}" for number in range(len(act.calls))]
    if seen.path.endswith("/messages"):
        reply = _anthropic(act.text or "", act)
        reply["content"][0]["signature"] = "signed"
        for id_, (name, arguments) in zip(ids, act.calls, strict=True):
            reply["content"].append({"type": "tool_use", "id": id_, "name": name, "input": arguments})
        return reply
    reply = _openai(act.text, act)
    reply["choices"][0]["message"]["tool_calls"] = [
        {
            "id": id_,
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for id_, (name, given) in zip(ids, act.calls, strict=True)
    ]
    return reply


def _openai(text, act):
    refused = act.stop == "refusal"
    reason = {"done": "stop", "refusal": "stop", "cut off": "length", "filter": "content_filter"}[act.stop]
    message = {
        "role": "assistant",
        "content": None if refused else text,
        "refusal": text if refused else None,
    }
    reply = {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
    }
    if act.tokens:
        reply["usage"] = {"prompt_tokens": act.tokens[0], "completion_tokens": act.tokens[1]}
    return reply


def _anthropic(text, act):
    reason = {"done": "end_turn", "refusal": "refusal", "cut off": "max_tokens", "filter": "refusal"}[
        act.stop
    ]
    asked, said = act.tokens or (0, 0)
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "hm", "signature": ""}, {"type": "text", "text": text}],
        "stop_reason": reason,
        "usage": {
            "input_tokens": asked // 5,
            "cache_read_input_tokens": asked - asked // 5,
            "output_tokens": said,
        },
    }
