"""An OpenAI-compatible server on loopback that answers as a test tells it to.

    with ScriptedServer() as server:
        settings = LlmSettings(backend="openai", base_url=server.url)

Left alone it proposes `SITUATIONS`, passes the preflight, and labels a frame by `choose(frame, names)`.
The responses in `script` are used up first; then `respond(body)` is asked, if there is one.
"""

import base64
import contextlib
import json
import re
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from llmens.envs.state import decode_png

SITUATIONS = [
    {"name": "calm", "description": "Nothing on the screen needs a quick answer."},
    {"name": "danger", "description": "The episode will soon end unless the agent acts."},
]
IMAGE_TOKENS = {"gpt-4o-mini": 2833, "unlisted": 2833}
"""What a low-detail frame counts as, where that is not 255."""


@dataclass
class Say:
    """A completion. Anything but text or None is sent as JSON."""

    content: object
    finish_reason: str = "stop"
    refusal: str | None = None
    logprobs: list | None = None
    usage: bool = True
    thinking: int = 0
    """Tokens that are counted only in `total_tokens`, as Gemini does it."""
    more_usage: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    code: str | None = None
    param: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    body: str
    status: int = 200


HANG, DROP = "hang", "drop"


def parts_of(body):
    content = body["messages"][-1]["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def prompt_of(body):
    return "".join(part.get("text", "") for part in parts_of(body))


def frame_of(body):
    urls = [part["image_url"]["url"] for part in parts_of(body) if part["type"] == "image_url"]
    return decode_png(base64.b64decode(urls[0].partition(",")[2])) if urls else None


def schema_of(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema", {})


def by_pixels(frame, names):
    return sorted(names)[zlib.crc32(frame.tobytes()) % len(names)]


def count_tokens(text):
    """Words and runs of punctuation, which is not how the client guesses."""
    return len(re.findall(r"\w+|[^\w\s]+", text))


class ScriptedServer:
    def __init__(self, *script, respond=None, choose=by_pixels, situations=SITUATIONS, port=0):
        self.script = list(script)
        self.respond = respond
        """Takes a request's body, and returns a response, or None for the usual one."""
        self.choose = choose
        self.situations = situations
        self.requests = []
        """The body of every request."""
        self.headers = []
        self.most_at_once = 0
        self._at_once = 0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._http.scripted = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def response_to(self, body, headers):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
            scripted = self.script.pop(0) if self.script else None
        try:
            response = scripted or (self.respond and self.respond(body)) or self._usual(body)
            if response == HANG:
                self._closing.wait()
            return response
        finally:
            with self._lock:
                self._at_once -= 1

    def _usual(self, body):
        frame, prompt = frame_of(body), prompt_of(body)
        if frame is None:
            return Say({"situations": self.situations})
        if prompt.startswith("What colour"):
            return Say(("Red", "Green", "Blue")[frame.mean(axis=(0, 1)).argmax()])
        enforced = schema_of(body).get("properties", {}).get("situation", {}).get("enum")
        name = self.choose(frame, enforced or re.findall(r"^- ([^:\n]+)", prompt, re.MULTILINE))
        return Say({"situation": name, "reason": "There are 3 things in the frame, and they fit this situation best."})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        known = self.path == "/v1/chat/completions"
        response = self.server.scripted.response_to(body, self.headers) if known else Fail(404, "no such path")
        with contextlib.suppress(ConnectionError):  # the client has been killed, or has given up
            if isinstance(response, Say):
                self._send(200, json.dumps(_completion(body, response)), response.headers)
            elif isinstance(response, Fail):
                error = {"message": response.message, "code": response.code, "param": response.param}
                self._send(response.status, json.dumps({"error": error}), response.headers)
            elif isinstance(response, Raw):
                self._send(response.status, response.body)

    def _send(self, status, text, headers=None):
        data = text.encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _completion(body, say):
    text = say.content if say.content is None or isinstance(say.content, str) else json.dumps(say.content)
    images = sum(IMAGE_TOKENS.get(body["model"], 255) for part in parts_of(body) if "image_url" in part)
    usage = {
        "prompt_tokens": count_tokens(prompt_of(body) + json.dumps(schema_of(body))) + images,
        "completion_tokens": count_tokens(text or say.refusal or ""),
    }
    usage |= {"total_tokens": sum(usage.values()) + say.thinking, **say.more_usage}
    tokens = say.logprobs and {"content": [{"token": token, "logprob": logprob} for token, logprob in say.logprobs]}
    message = {"role": "assistant", "content": text, "refusal": say.refusal}
    choice = {"index": 0, "message": message, "finish_reason": say.finish_reason, "logprobs": tokens}
    completion = {"object": "chat.completion", "model": body["model"], "choices": [choice]}
    return {**completion, "usage": usage if say.usage else None}
