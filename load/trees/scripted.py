"""A scripted OpenAI-compatible model, served on loopback by the benchmark's own process."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def scripted_model(code: str, reply_to: Callable[[str], str]) -> Iterator[str]:
    """Its base URL. Each turn gets `code`, which sets `result`, and any other call a reply."""
    turn = f'```repl\n{code}\nanswer["content"] = result\nanswer["ready"] = True\n```'

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["content-length"]))
            messages = json.loads(request)["messages"]
            is_turn = messages[0]["role"] == "system"
            text = turn if is_turn else reply_to(messages[-1]["content"])
            body = json.dumps(completion(text, len(request))).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def completion(text: str, prompt_bytes: int) -> dict[str, object]:
    prompt, output = prompt_bytes // 4, len(text) // 4 + 1
    message = {"role": "assistant", "content": text}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
        },
    }
