"""An MCP server that misbehaves. See serving.py for its usage.

A call's argument `fault` names the kind of misbehaviour, and the details follow from its `seed` and `token`. A fault
that the transport or revision lacks is left out. The journal gets the token of each call that runs.
The manifest's secret comes in the variable SECRET, or as a bearer token. SEED decides which health checks fail.
"""

import contextlib
import itertools
import json
import os
import queue
import random
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import serving
from serving import Message

TOOLS = [{"name": "write"}, {"name": "read", "annotations": {"idempotentHint": True}}]
# Over the node's --max-message.
HUGE = 300 << 10
# Half as long again as the manifest's timeout, in seconds.
MAX_DELAY = 1.5
SESSION_LOST = -32001
LOST_STATUSES = [404, 400, 401, 422, 500]
COMMON_STATUSES = [*LOST_STATUSES, 202, 204, 403, 405, 408, 429, 502, 503, 504]
FAILED_HEALTH_CHECKS = 0.03

# The messages that wait for each session's GET stream.
sessions: dict[str, queue.Queue[bytes]] = {}
# Held while the server is deaf.
reading = threading.Lock()
health_checks = itertools.count()


def later(seconds: float, work: Callable[..., object], *arguments: object) -> None:
    timer = threading.Timer(seconds, work, arguments)
    timer.daemon = True
    timer.start()


def random_status(rng: random.Random) -> int:
    return rng.choice([rng.choice(COMMON_STATUSES), rng.randrange(200, 600)])


class Call:
    def __init__(self, request: Message, secret: str) -> None:
        arguments = request["params"]["arguments"]
        self.request = request
        self.secret = secret
        self.token = arguments["token"]
        self.fault = arguments["fault"]
        self.rng = random.Random(f"{arguments['seed']} {self.token}")
        # A retry that ended the process or the session again would only keep the bridge down.
        if self.fault in ("exit", "lose_session") and not self.is_first_arrival():
            self.fault = "none"

    def is_first_arrival(self) -> bool:
        try:
            Path(f"{serving.JOURNAL}-{self.token}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def toss(self) -> bool:
        return self.rng.random() < 0.5

    def delay(self) -> float:
        return self.rng.uniform(0, MAX_DELAY)

    def log(self, text: str) -> bytes:
        return serving.encode(method="notifications/message", params={"level": "error", "data": text})

    def late_log(self) -> tuple[float, bytes]:
        return self.rng.uniform(0, 0.2), self.log(f"finished with {self.token}")

    def run(self) -> list[bytes]:
        """Runs the call, and returns its messages. The answer is the last."""
        serving.note(self.token)
        request_id = self.request["id"]
        answer = serving.text_result(self.request, self.token)
        quote = f"{self.token} was refused for the key {self.secret}"
        match self.fault:
            case "secret_in_error":
                return [serving.error(request_id, -32603, quote)]
            case "secret_in_data":
                return [serving.error(request_id, -32603, "Refused", data={"sent": [{"header": quote}]})]
            case "secret_in_result":
                return [serving.text_result(self.request, quote, isError=True)]
            case "secret_in_log":
                return [self.log(quote), answer]
            case "doubled":
                return [answer, answer]
            case "huge":
                return [serving.text_result(self.request, self.token + " " * HUGE)]
            case "garbage":
                return [self.garble(answer)]
        return [answer]

    def garble(self, answer: bytes) -> bytes:
        return self.rng.choice(
            [
                answer[: self.rng.randrange(len(answer))],
                answer.replace(b'"content"', b'"score": NaN, "content"'),
                answer.replace(b'"content"', b'"name": "\xff\xfe", "content"'),
                serving.encode(id=self.request["id"]),
                serving.encode(id=self.request["id"], result=self.token),
                serving.encode(id=self.request["id"], error=self.token),
                serving.text_result({"id": "nobody"}, self.token),
                f"<html>{self.token} {self.secret}</html>".encode(),
            ]
        )

    def last_words(self) -> None:
        """Runs the call or not, and prints what no other caller may see."""
        if self.toss():
            self.run()
        print(f"crashed on {self.token} with {self.secret}", file=sys.stderr, flush=True)


def write_lines(messages: list[bytes]) -> None:
    for message in messages:
        serving.write_line(message)


def call_on_stdio(call: Call) -> None:
    match call.fault:
        case "silent":
            call.run()
        case "slow":
            later(call.delay(), write_lines, call.run())
        case "deaf":
            write_lines(call.run())
            time.sleep(call.delay())
        case "late_log":
            write_lines(call.run())
            seconds, message = call.late_log()
            later(seconds, serving.write_line, message)
        case "exit":
            call.last_words()
            if call.toss():
                os.close(sys.stdout.fileno())
                time.sleep(call.delay())
            os._exit(1)
        case _:
            write_lines(call.run())


def serve_stdio() -> None:
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if message.get("method") == "tools/call":
            call_on_stdio(Call(message, os.environ["SECRET"]))
        elif serving.is_request(message):
            serving.write_line(serving.routine_answer(message, TOOLS))


class Http(serving.Handler):
    @property
    def session(self) -> str:
        return self.headers.get("mcp-session-id", "")

    def refuses_session(self) -> bool:
        """Answers a request that lacks a live session. A lost one gets the same answer every time."""
        if serving.IS_MODERN or self.session in sessions:
            return False
        if self.session:
            status = LOST_STATUSES[int(self.session, 16) % len(LOST_STATUSES)]
            self.send_json(status, serving.error(None, SESSION_LOST, "Unknown"))
        else:
            self.send_json(400, serving.error(None, -32000, "Initialize first"))
        return True

    def send_status(self, status: int, body: bytes) -> None:
        self.send_json(status, b"" if status in (204, 205, 304) else body)

    def do_GET(self) -> None:
        if serving.IS_MODERN:
            self.send_json(405)
        elif not self.refuses_session():
            self.begin_stream()
            while waiting := sessions.get(self.session):
                with contextlib.suppress(queue.Empty):
                    self.send_event(waiting.get(timeout=0.5))
            self.end_stream()

    def do_DELETE(self) -> None:
        if not self.refuses_session():
            sessions.pop(self.session, None)
            self.send_json(200)

    def do_POST(self) -> None:
        with reading:
            pass
        message = json.loads(self.read_body())
        method = message.get("method")
        if method == "initialize" and not serving.IS_MODERN:
            session = os.urandom(8).hex()
            sessions[session] = queue.Queue()
            self.send_json(200, serving.routine_answer(message, TOOLS), headers={"mcp-session-id": session})
        elif self.refuses_session():
            return
        elif not serving.is_request(message):
            self.send_json(202)
        elif method == "tools/call":
            self.call(Call(message, self.headers["authorization"].removeprefix("Bearer ")))
        elif method in ("ping", "server/discover"):
            self.health_check(message)
        else:
            self.send_json(200, serving.routine_answer(message, TOOLS))

    def health_check(self, request: Message) -> None:
        rng = random.Random(f"{os.environ['SEED']} {next(health_checks)}")
        if rng.random() < FAILED_HEALTH_CHECKS:
            # No call gets this error. The same refusal of a call and of a ping would look like a lost session.
            self.send_status(random_status(rng), serving.error(request["id"], -32050, "Busy"))
        else:
            self.send_json(200, serving.routine_answer(request, TOOLS))

    def call(self, call: Call) -> None:
        match call.fault:
            case "silent":
                call.run()
                if call.toss():
                    self.begin_stream()
                # Until the client hangs up.
                self.rfile.read(1)
                self.close_connection = True
            case "slow":
                messages = call.run()
                time.sleep(call.delay())
                self.answer(call, messages)
            case "deaf":
                self.answer(call, call.run())
                with reading:
                    time.sleep(call.delay())
            case "late_log":
                self.answer_and_log_late(call)
            case "exit":
                call.last_words()
                # Like a crash under a supervisor: every connection breaks, and every session is lost.
                os.execv(sys.executable, sys.orig_argv)
            case "close":
                self.hang_up(call)
            case "lose_session":
                self.lose_session(call)
            case "status":
                self.refuse(call)
            case "compressed":
                self.answer_compressed(call)
            case _:
                self.answer(call, call.run())

    def answer(self, call: Call, messages: list[bytes]) -> None:
        if call.fault != "secret_in_log" and call.toss():
            self.send_json(200, *messages)
            return
        self.begin_stream()
        for message in messages:
            self.send_event(message)
        self.end_stream()

    def answer_and_log_late(self, call: Call) -> None:
        seconds, message = call.late_log()
        waiting = sessions.get(self.session)
        if waiting:
            self.answer(call, call.run())
            later(seconds, waiting.put, message)
        else:
            self.begin_stream()
            self.send_event(*call.run())
            time.sleep(seconds)
            self.send_event(message)
            self.end_stream()

    def answer_compressed(self, call: Call) -> None:
        [answer] = call.run()
        encoding, window_bits = call.rng.choice([("gzip", 31), ("deflate", 15)])
        headers = {"content-encoding": encoding}
        if call.toss():
            self.send_json(200, zlib.compress(answer, wbits=window_bits), headers=headers)
        else:
            self.begin_stream(headers)
            self.send_chunk(zlib.compress(b"data: %s\n\n" % answer, wbits=window_bits))
            self.end_stream()

    def hang_up(self, call: Call) -> None:
        self.close_connection = True
        moment = call.rng.choice(["before running", "before answering", "within JSON", "within an event"])
        if moment == "before running":
            return
        [answer] = call.run()
        if moment == "within JSON":
            self.begin(200, {"content-type": "application/json", "content-length": str(len(answer))})
            self.wfile.write(answer[:-5])
        elif moment == "within an event":
            self.begin_stream()
            self.send_chunk(b"data: ", answer[:-5])

    def lose_session(self, call: Call) -> None:
        sessions.pop(self.session, None)
        is_lost_before_the_call = call.toss()
        if not (is_lost_before_the_call and self.refuses_session()):
            self.answer(call, call.run())

    def refuse(self, call: Call) -> None:
        if call.toss():
            call.run()
        text = f"No session of {call.secret} can take {call.token}"
        bodies = [
            b"",
            text.encode(),
            serving.error(call.request["id"], -32603, text),
            serving.error(None, -32000, text),
        ]
        self.send_status(random_status(call.rng), call.rng.choice(bodies))


if serving.ADDRESS == "stdio":
    serve_stdio()
else:
    serving.serve_http(Http)
