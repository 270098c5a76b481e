"""An MCP server that takes and returns large messages cheaply. See serving.py for its usage.

The tool `transfer` returns a text: the length of the argument `padding`, and then `reply` tildes. `hold` never
answers. After `deafen`, a stdio server reads nothing more. Over HTTP, the path /sse answers with event streams.
"""

import functools
import json
import sys
import threading

import serving
from serving import Message

TOOLS = [{"name": "transfer"}, {"name": "hold"}, {"name": "deafen"}]

# A message in parts, so that its padding is never copied.
Parts = list[bytes]


@functools.cache
def tildes(count: int) -> bytes:
    return b"~" * count


def parse(text: bytes) -> tuple[Message, int]:
    """The message without its padding, and the length of the padding."""
    start, end = text.find(b"~"), text.rfind(b"~") + 1
    if start < 0:
        return json.loads(text), 0
    return json.loads(text[:start] + text[end:]), end - start


def respond(request: Message, padding: int) -> list[Parts]:
    if not serving.is_request(request):
        return []
    if request["method"] != "tools/call":
        return [[serving.routine_answer(request, TOOLS)]]
    params = request["params"]
    serving.note(params["name"])
    if params["name"] == "hold":
        return []
    head, tail = serving.text_result(request, f"{padding}~").split(b"~")
    answer = [head, tildes(params["arguments"]["reply"]), tail]
    token = params.get("_meta", {}).get("progressToken")
    if token is None:
        return [answer]
    progress = serving.encode(method="notifications/progress", params={"progressToken": token, "progress": 1})
    return [[progress], answer]


def serve_stdio() -> None:
    with open(sys.stdin.fileno(), "rb", buffering=1 << 20) as lines:
        for line in lines:
            request, padding = parse(line)
            for parts in respond(request, padding):
                serving.write_line(*parts)
            if request.get("params", {}).get("name") == "deafen":
                threading.Event().wait()


class Http(serving.Handler):
    def do_POST(self) -> None:
        messages = respond(*parse(self.read_body()))
        if not messages:
            self.send_json(202)
        elif self.path == "/sse":
            self.begin_stream()
            for parts in messages:
                self.send_event(*parts)
            self.end_stream()
        else:
            self.send_json(200, *messages[-1])


if serving.ADDRESS == "stdio":
    serve_stdio()
else:
    serving.serve_http(Http)
