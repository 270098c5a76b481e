"""What bulk.py and erratic.py share: the command line, the journal, the handshake and the transports.

Usage of both: SCRIPT JOURNAL REVISION stdio|HOST
"""

import contextlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Message = dict[str, Any]

JOURNAL, REVISION, ADDRESS = sys.argv[1:]
IS_MODERN = REVISION == "2026-07-28"

journal = os.open(JOURNAL, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
stdout_lock = threading.Lock()


def note(event: str) -> None:
    os.write(journal, f"{event}\n".encode())


def encode(**members: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}).encode()


def result(request: Message, **members: object) -> bytes:
    if IS_MODERN:
        members["resultType"] = "complete"
    return encode(id=request["id"], result=members)


def text_result(request: Message, text: str, **members: object) -> bytes:
    return result(request, content=[{"type": "text", "text": text}], **members)


def error(request_id: object, code: int, message: str, **members: object) -> bytes:
    return encode(id=request_id, error={"code": code, "message": message, **members})


def is_request(message: Message) -> bool:
    return "id" in message and "method" in message


def routine_answer(request: Message, tools: list[Message]) -> bytes:
    """The answer to any request but a call."""
    capabilities = {"tools": {}, "logging": {}}
    caching = {"ttlMs": 60_000, "cacheScope": "private"} if IS_MODERN else {}
    match request["method"]:
        case "server/discover" if IS_MODERN:
            return result(request, supportedVersions=[REVISION], capabilities=capabilities, **caching)
        case "initialize" if not IS_MODERN:
            about = {"name": "mock", "version": "1"}
            return result(request, protocolVersion=REVISION, capabilities=capabilities, serverInfo=about)
        case "ping" | "logging/setLevel" if not IS_MODERN:
            return result(request)
        case "tools/list":
            listed = [{"inputSchema": {"type": "object"}, **tool} for tool in tools]
            return result(request, tools=listed, **caching)
    return error(request["id"], -32601, "Method not found")


def write_line(*parts: bytes) -> None:
    with stdout_lock:
        sys.stdout.buffer.writelines([*parts, b"\n"])
        sys.stdout.buffer.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def read_body(self) -> bytes:
        length = int(self.headers["content-length"])
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        return body

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, status: int, *parts: bytes, headers: dict[str, str] | None = None) -> None:
        length = sum(map(len, parts))
        self.begin(
            status, {"content-type": "application/json", "content-length": str(length), **(headers or {})}
        )
        self.wfile.writelines(parts)

    def begin_stream(self, headers: dict[str, str] | None = None) -> None:
        self.begin(
            200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **(headers or {})}
        )

    def send_chunk(self, *parts: bytes) -> None:
        self.wfile.writelines([b"%x\r\n" % sum(map(len, parts)), *parts, b"\r\n"])

    def send_event(self, *parts: bytes) -> None:
        self.send_chunk(b"data: ", *parts, b"\n\n")

    def end_stream(self) -> None:
        self.send_chunk()

    def do_GET(self) -> None:
        self.send_json(405)


def serve_http(handler: type[Handler]) -> None:
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer((ADDRESS, 8000), handler)
    print("listening", flush=True)
    server.serve_forever()
