"""An OpenAI-compatible server on loopback that passes requests on as files, for a model that has no API here.

    python -m benchmarks.relay FOLDER [--port 8765] [--wait 3600]

Each prompt is written to FOLDER/NAME.request.md, where NAME is a hash of its text. The content of FOLDER/NAME.reply.txt
is the answer: at once if that file is there, and otherwise as soon as it appears. A request that has waited for so many
seconds is refused, which stops the run and loses nothing. Point a study at the relay with

    llm: {backend: openai, base_url: "http://127.0.0.1:8765/v1", model: NAME_OF_THE_MODEL, timeout_seconds: 3700}

`replaying` serves the stored replies of a folder from within a program.
"""

import argparse
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from llmens.core.files import write_text

_POLL_SECONDS = 0.2


class Relay(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int, wait: float) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.folder, self.wait = folder, wait
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def reply_to(self, prompt: str) -> str:
        """Write the request and return its reply, or raise TimeoutError."""
        name = hashlib.sha256(prompt.encode()).hexdigest()[:12]
        request, reply = self.folder / f"{name}.request.md", self.folder / f"{name}.reply.txt"
        write_text(request, prompt + "\n")
        if not reply.exists():
            print(f"Waiting for {reply}", flush=True)
        deadline, earlier = time.monotonic() + self.wait, b""
        while True:
            text = reply.read_bytes() if reply.exists() else b""
            if text and text == earlier:  # a file that still grows is not sent
                return text.decode("utf-8-sig", errors="replace")
            if not text and time.monotonic() >= deadline:
                raise TimeoutError(f"There is no {reply.name} yet. Write it, and run the same command again")
            earlier = text
            time.sleep(_POLL_SECONDS)


class _Replay(Relay):
    def reply_to(self, prompt: str) -> str:
        """Agents train to other weights on other machines, so the figures in a request may differ a little."""
        stored = {path: path.read_text(encoding="utf-8") for path in sorted(self.folder.glob("*.request.md"))}
        words = set(prompt.split())
        nearest = min(stored, key=lambda path: len(words ^ set(stored[path].split())))
        if stored[nearest] != prompt + "\n":
            print(f"This request is not stored. It gets the reply to the most similar one, {nearest.name}.", flush=True)
        return nearest.with_name(nearest.name.replace("request.md", "reply.txt")).read_text(encoding="utf-8-sig")


@contextmanager
def replaying(folder: str | Path) -> Iterator[str]:
    """Yield the address of a server that answers from the stored replies alone, and writes nothing."""
    if not any(Path(folder).glob("*.request.md")):
        raise FileNotFoundError(f"{folder} holds no stored request. Run this in the folder of the clone.")
    with _Replay(Path(folder), 0, 0) as relay:
        Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay.url
        finally:
            relay.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            [message] = body["messages"]
            if not isinstance(message["content"], str):
                raise ValueError("The relay passes on text only, and no image")
            answer = {"role": "assistant", "content": self.server.reply_to(message["content"])}
        except (TimeoutError, ValueError, LookupError, TypeError) as error:
            self._send(400, {"error": {"message": str(error)}})
        else:
            choice = {"index": 0, "message": answer, "finish_reason": "stop"}
            self._send(200, {"object": "chat.completion", "model": body.get("model"), "choices": [choice]})

    def _send(self, status: int, content: dict[str, Any]) -> None:
        data = json.dumps(content).encode()
        with suppress(ConnectionError):  # the client has given up, and will find the reply when it asks again
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=8765, help="the address is in the key of stored replies")
    parser.add_argument("--wait", type=float, default=3600, help="seconds; keep it below llm.timeout_seconds")
    arguments = parser.parse_args()
    with Relay(arguments.folder, arguments.port, arguments.wait) as relay, suppress(KeyboardInterrupt):
        print(f"Relaying {relay.url} to {arguments.folder}", flush=True)
        relay.serve_forever()


if __name__ == "__main__":
    main()
