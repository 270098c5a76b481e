"""A stdio MCP server whose one tool answers with the trace context that it was given."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    seen = {"traceparent": request.get("params", {}).get("_meta", {}).get("traceparent")}
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "context", "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [{"name": "context", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [], "structuredContent": seen},
    }
    if "id" in request:
        result = results.get(request["method"])
        outcome = {"error": {"code": -32601, "message": "unknown"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
