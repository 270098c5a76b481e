"""Serves typed async functions as the tools of a hivemesh addon, by the contract in addon.proto."""

import asyncio
import inspect
import json
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, get_origin

import grpc  # type: ignore[import-untyped]

from wire import ENUMS, Message, decode, encode

Tool = Callable[..., Awaitable[Any]]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
# The node has already held each message to its own limit.
_OPTIONS = [("grpc.max_receive_message_length", -1)]


class ToolError(Exception):
    """A failure that the model sees, and can act on."""


class Result(dict[str, Any]):
    """A whole MCP result. A tool may return it as it is."""

    @property
    def text(self) -> str:
        """Its text. Raises ToolError if it is a failure."""
        text = "\n".join(block["text"] for block in self.get("content", []) if "text" in block)
        if self.get("isError"):
            raise ToolError(text)
        return text


def _result(value: Any) -> Result:
    if isinstance(value, Result):
        return value
    result = Result(
        content=[
            {"type": "text", "text": value if isinstance(value, str) else json.dumps(value, allow_nan=False)}
        ]
    )
    return Result(result, structuredContent=value) if isinstance(value, dict) else result


class Call:
    """One call of a tool. It is cancelled like any asyncio task."""

    def __init__(self, request: Message, notify: Callable[[Message], None]) -> None:
        self.request = request
        self._notify = notify

    def progress(self, done: float, total: float) -> None:
        if self.request.get("wants_progress"):
            self._notify({"progress": json.dumps({"progress": done, "total": total})})

    def log(self, level: str, data: Any) -> None:
        if "log_level" in self.request and _LEVELS.index(level) >= _LEVELS.index(self.request["log_level"]):
            self._notify({"log": json.dumps({"level": level, "data": data})})

    async def shadowed(self, **arguments: Any) -> Result:
        """Calls the tool that this one overrides."""
        return await self._invoke("REACH_SHADOWED", "", self.request["name"], arguments)

    async def tool(self, addon: str, tool: str, /, **arguments: Any) -> Result:
        """Calls a tool of one of the manifest's dependencies."""
        return await self._invoke("REACH_TOOL", addon, tool, arguments)

    async def _invoke(self, reach: str, addon: str, name: str, arguments: Message) -> Result:
        ticket = self.request["ticket"]
        request = {"secret": ticket["secret"], "reach": ENUMS[reach], "addon": addon, "name": name}
        # A socket's path is no valid authority, and grpcio would send it as one.
        options = [*_OPTIONS, ("grpc.default_authority", "localhost")]
        async with grpc.aio.insecure_channel(ticket["gateway"], options) as channel:
            invoke = channel.unary_unary("/hivemesh.v1.Gateway/Invoke")
            answer = await invoke(encode("InvokeRequest", {**request, "arguments": json.dumps(arguments)}))
        event = decode("CallEvent", answer)
        if "result" not in event:
            raise ToolError(event.get("error", {}).get("message", f"{name} has questions for the client"))
        return Result(json.loads(event["result"] or "{}"))


class Addon:
    def __init__(self, addon_id: str) -> None:
        self.id = addon_id
        # The manifest's [config].
        self.config: Message = {}
        self._tools: dict[str, tuple[Tool, Message]] = {}
        self._stopping = asyncio.Event()

    def tool(self, read_only: bool = False) -> Callable[[Tool], Tool]:
        """Publishes a function whose first parameter is the Call. The rest, and its docstring, define the tool."""

        def publish(function: Tool) -> Tool:
            inputs = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
            inputs = [it for it in inputs if it.kind is not it.VAR_KEYWORD]
            kinds = {it.name: _TYPES.get(get_origin(it.annotation) or it.annotation) for it in inputs}
            schema = {
                "type": "object",
                "properties": {name: {"type": kind} if kind else {} for name, kind in kinds.items()},
                "required": [it.name for it in inputs if it.default is it.empty],
            }
            about = {
                "description": inspect.getdoc(function) or "",
                "annotations": {"readOnlyHint": read_only},
            }
            self._tools[function.__name__] = (
                function,
                {"name": function.__name__, "inputSchema": schema, **about},
            )
            return function

        return publish

    async def describe(self, _request: Message, _context: Any = None) -> Message:
        return {"protocol_version": 1, "id": self.id}

    async def initialize(self, request: Message, _context: Any = None) -> Message:
        self.config = json.loads(request.get("config", "{}"))
        return {}

    async def watch(self, _request: Message, _context: Any = None) -> AsyncIterator[Message]:
        yield {"tools": [json.dumps(definition) for _, definition in self._tools.values()]}
        await self._stopping.wait()

    async def call(self, request: Message, _context: Any = None) -> AsyncIterator[Message]:
        events: asyncio.Queue[Message] = asyncio.Queue()
        task = asyncio.create_task(self._run(Call(request, events.put_nowait), events))
        try:
            while (event := await events.get()).keys() & {"progress", "log"}:
                yield event
            yield event
        finally:
            task.cancel()

    async def _run(self, call: Call, events: asyncio.Queue[Message]) -> None:
        name = call.request.get("name", "")
        if call.request.get("method") != ENUMS["METHOD_CALL_TOOL"] or name not in self._tools:
            return events.put_nowait({"error": {"code": -32602, "message": f"Unknown tool: {name}"}})
        function, definition = self._tools[name]
        try:
            given = json.loads(call.request.get("arguments", "{}"))
            # A tool with **kwargs also gets the parameters that other addons have added to it.
            known = (
                given if inspect.getfullargspec(function).varkw else definition["inputSchema"]["properties"]
            )
            result = json.dumps(
                _result(await function(call, **{k: v for k, v in given.items() if k in known}))
            )
        except Exception as error:  # noqa: BLE001 - any failure of a tool is its result
            result = json.dumps({**_result(str(error) or repr(error)), "isError": True})
        events.put_nowait({"result": result})

    async def health(self, _request: Message, _context: Any = None) -> Message:
        return {"status": ENUMS["STATUS_OK"]}

    async def shutdown(self, _request: Message, _context: Any = None) -> Message:
        self.config = {}
        return {}

    def serve(self) -> None:
        """Serves at HIVEMESH_ADDON_LISTEN, which a node sets, until SIGTERM."""
        asyncio.run(self._serve(os.environ.get("HIVEMESH_ADDON_LISTEN", "127.0.0.1:50051")))

    async def _serve(self, address: str) -> None:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods = {
            name: kind(
                getattr(self, name.lower()), partial(decode, f"{name}Request"), partial(encode, answer)
            )
            for name, kind, answer in [
                ("Describe", unary, "Description"),
                ("Initialize", unary, "InitializeResponse"),
                ("Watch", stream, "Definitions"),
                ("Call", stream, "CallEvent"),
                ("Health", unary, "HealthResponse"),
                ("Shutdown", unary, "ShutdownResponse"),
            ]
        }
        handler = grpc.method_handlers_generic_handler("hivemesh.v1.Addon", methods)
        server = grpc.aio.server(handlers=[handler], options=_OPTIONS)
        server.add_insecure_port(address)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stopping.set)
        await server.start()
        await self._stopping.wait()
        await server.stop(grace=1)
