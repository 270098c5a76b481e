"""A legacy MCP server with the habits of real ones, and tools that do what a test tells them to.

Usage: server.py JOURNAL stdio|streamable=HOST|sse=HOST [HABIT...]
`TOOLS` in the environment holds more definitions, as the text to list. The journal gets a line for each event.
"""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Message = dict[str, Any]
Send = Callable[[str], None]

JOURNAL, TRANSPORT, *HABITS = sys.argv[1:]
tools = ["mirror", "line", "say", "work", "ask", "roots", "log", "change", "update", "forget"]
if "extras" in HABITS:
    tools += ["pid", "hold", "exit", "latin1", "glued", "log_late", "log_reply"]
late_logs: list[str] = []
subscribed: set[str] = set()
sessions: set[str] = set()
answers: dict[int, queue.Queue[Message]] = {}
running: dict[int, threading.Event] = {}
unsolicited: queue.Queue[str] = queue.Queue()
numbers = itertools.count(1)


def note(event: str) -> None:
    with open(JOURNAL, "a") as journal:
        journal.write(f"{event}\n")


def message(method: str, params: Message, **more: int) -> str:
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more})


def result(value: Message) -> str:
    return f'"result":{json.dumps(value)}'


def text(value: str) -> str:
    return result({"content": [{"type": "text", "text": value}]})


def response(request: Message, member: str) -> str:
    return f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{member}}}'


def exit_once(event: str) -> None:
    """Notes the event, and exits unless an earlier process has noted it too."""
    note(event)
    with open(JOURNAL) as journal:
        if journal.read().splitlines().count(event) == 1:
            os._exit(1)


def ask(send: Send, method: str, params: Message) -> str:
    number = next(numbers)
    answers[number] = queue.Queue()
    send(message(method, params, id=number))
    while "synchronous" in HABITS and answers[number].empty():
        if "method" not in json.loads(line := sys.stdin.readline()):
            handle(line, send)
    answer = answers[number].get()
    return result({"content": [], "structuredContent": answer.get("result") or {"error": answer["error"]}})


def call(request: Message, line: str, send: Send) -> str | None:
    params = request["params"]
    given = params.get("arguments", {})
    while late_logs:
        send(message("notifications/message", {"level": "info", "data": late_logs.pop()}))
    match params["name"]:
        case "mirror":
            return text(given["text"])
        case "line":
            return text(line)
        case "say":
            return given["member"]
        case "work":
            cancelled = running[request["id"]] = threading.Event()
            note(f"call {given['token']}")
            if (token := params.get("_meta", {}).get("progressToken")) is not None:
                progress = {"progressToken": token, "progress": 1, "message": given["token"]}
                send(message("notifications/progress", progress))
            if cancelled.wait(given["seconds"]):
                return note(f"cancelled {given['token']}")
            return text(given["token"])
        case "ask":
            form = {"message": given["token"], "requestedSchema": {"type": "object", "properties": {}}}
            return ask(send, given.get("method", "elicitation/create"), given.get("instead", form))
        case "roots":
            return ask(send, "roots/list", {})
        case "log":
            for level in ("info", "error"):
                send(message("notifications/message", {"level": level, "data": given.get("data", level)}))
        case "change":
            tools.extend(given.get("add", []))
            unsolicited.put(message("notifications/tools/list_changed", {}))
        case "update":
            for uri in list(subscribed):
                unsolicited.put(message("notifications/resources/updated", {"uri": uri}))
        case "forget":
            sessions.clear()
            subscribed.clear()
        case "echo":
            note("call echo")
            return result({"content": [], "structuredContent": given})
        case "pid":
            return text(str(os.getpid()))
        case "hold":
            note("call hold")
            while not os.path.exists(f"{JOURNAL}.release"):
                time.sleep(0.02)
        case "exit" | "exit_idempotent":
            exit_once(f"call {params['name']}")
        case "latin1":
            # The lone surrogate is written as the byte E9.
            return text(f"{given['text']} caf?").replace("?", "\udce9")
        case "glued":
            return send("working..." + response(request, text(given["text"])))
        case "log_reply":
            answers[request["id"]] = queue.Queue()
            send(message("ping", {}, id=request["id"]))
            send(f"received: {json.dumps(answers[request['id']].get())}")
        case "log_late":
            late_logs.append(given["data"])
    return text("done")


def page(cursor: str | None) -> str:
    """Two pages. The cursor between them is the empty string, which is as good as any."""
    entries = [json.dumps({"name": name, "inputSchema": {"type": "object"}}) for name in tools]
    entries += filter(None, [os.environ.get("TOOLS")])
    if cursor is None:
        return f'"result":{{"tools":[{",".join(entries[:3])}],"nextCursor":""}}'
    if "blank" in HABITS:
        return '"error":{"code":-32602,"message":"Invalid cursor"}'
    following = json.dumps(str(next(numbers)) if "endless" in HABITS else None)
    return f'"result":{{"tools":[{",".join(entries[3:])}],"nextCursor":{following}}}'


def respond(request: Message, line: str, send: Send) -> str | None:
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            note("initialize")
            if os.path.exists(f"{JOURNAL}.ignore-initialize"):
                return None
            capabilities = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "mock", "version": "1"}}
            return result({"capabilities": capabilities, **about})
        case "tools/list":
            note("list")
            return None if "listless" in HABITS else page(params.get("cursor"))
        case "resources/list":
            return result({"resources": [{"uri": "mock://note", "name": "note"}]})
        case "tools/call":
            return call(request, line, send)
        case "resources/subscribe":
            subscribed.add(params["uri"])
            note("subscribe")
        case "resources/unsubscribe":
            subscribed.discard(params["uri"])
            note("unsubscribe")
        case "ping" if "pingless" in HABITS:
            return None
        case "logging/setLevel" if os.path.exists(f"{JOURNAL}.exit-after-initialize"):
            os._exit(3)
        case "ping" | "logging/setLevel":
            pass
        case _:
            return '"error":{"code":-32601,"message":"Method not found"}'
    return result({})


def handle(line: str, send: Send) -> None:
    received = json.loads(line)
    if "method" not in received:
        answers[received["id"]].put(received)
    elif received["method"] == "notifications/cancelled":
        running.get(received["params"]["requestId"], threading.Event()).set()
    elif "id" in received and (member := respond(received, line, send)):
        send(response(received, member))


def in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def relay(send: Send) -> None:
    while True:
        send(unsolicited.get())


def serve_stdio() -> None:
    lock = threading.Lock()

    def send(line: str) -> None:
        with lock:
            if "noisy" in HABITS:
                sys.stderr.write(f"{'flood ' * 20}\n" * 2000)
                sys.stdout.buffer.write(b'Listening\n\n{"level":"info","id":1}\n[1] \xff\n')
            sys.stdout.buffer.write(f"{line}\r\n".encode(errors="surrogateescape"))
            sys.stdout.buffer.flush()

    if "parent" in HABITS:
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"])
        note(f"pids {os.getpid()} {child.pid}")
    if "extras" in HABITS:
        note(f"started {os.getpid()}")
    in_background(relay, send)
    for line in sys.stdin:
        handle(line, send) if "synchronous" in HABITS else in_background(handle, line, send)


class Http(BaseHTTPRequestHandler):
    def begin(self, status: int, session: str = "") -> None:
        self.send_response(status)
        if status == 200:
            self.send_header("content-type", "text/event-stream; charset=utf-8")
        if session:
            self.send_header("mcp-session-id", session)
        self.end_headers()

    def event(self, line: str) -> None:
        self.wfile.write(f": comment\r\n\r\ndata:\n\nevent: ping\ndata: 1\n\ndata: {line}\r\n\r\n".encode())

    def do_GET(self) -> None:
        if "flaky" in HABITS:
            self.begin(200)
            note("stream")
            # The stream breaks, and takes this message with it.
            return note(f"lost {unsolicited.get()}")
        if TRANSPORT.startswith("streamable"):
            return self.begin(405)
        self.begin(200)
        self.wfile.write(b": hello\n\nevent: endpoint\ndata: /messages\n\n")
        relay(self.event)

    def do_POST(self) -> None:
        line = self.rfile.read(int(self.headers["content-length"])).decode()
        received, session = json.loads(line), self.headers["mcp-session-id"]
        if TRANSPORT.startswith("sse"):
            self.begin(202 if self.path == "/messages" else 405)
            return in_background(handle, line, unsolicited.put) if self.path == "/messages" else None
        if received.get("method") == "initialize":
            sessions.add(session := os.urandom(8).hex())
        if session not in sessions:
            return self.begin(404 if session else 400)
        self.begin(200 if "id" in received and "method" in received else 202, session)
        handle(line, self.event)


if TRANSPORT == "stdio":
    serve_stdio()
else:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((TRANSPORT.split("=")[1], 8000), Http)
    print("listening", flush=True)
    server.serve_forever()
