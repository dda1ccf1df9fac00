"""A stand-in for OpenAI's chat API on loopback, which knows the toy language."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ...tasks.pipeline import toy


def right_answer(body):
    text = json.loads(body["messages"][-1]["content"])["text"]
    if '"entities"' in body["messages"][0]["content"]:
        return json.dumps(
            {"entities": [{"text": name, "label": kind} for name, kind in toy.NAMES.items() if name in text]}
        )
    return json.dumps({"label": next((mood for verb, mood in toy.VERBS.items() if verb in text), "good")})


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    return 200, {"id": "1", "object": "chat.completion", "created": 0, "model": "toy", "choices": [choice]}


def failure(status, message, code=None):
    return status, {"error": {"message": message, "type": "error", "code": code}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        status, reply = self.server.respond(body) or completion(right_answer(body))
        content = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(content),
            "retry-after-ms": 1,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        # It gives a status and a body, or None for the right answer.
        self.respond = lambda body: None

    @property
    def texts(self):
        return [json.loads(body["messages"][-1]["content"])["text"] for body in self.requests]


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
