"""A stdio MCP server whose answers show who it is and what it was given. Usage: labelled.py LABEL [no-templates]"""

import json
import os
import sys
from typing import Any

SEARCH = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "space": {"type": "string"}, "limit": {"type": "integer"}},
    "required": ["query", "space"],
}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    match method:
        case "initialize":
            info = {"name": sys.argv[1], "version": "1"}
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "resources": {}},
                "serverInfo": info,
            }
        case "ping":
            return {}
        case "tools/list":
            environment = {"name": "environment", "inputSchema": {"type": "object"}}
            return {"tools": [{"name": "search", "inputSchema": SEARCH}, environment]}
        case "tools/call":
            seen = params["arguments"] if params["name"] == "search" else dict(os.environ)
            return {"content": [], "structuredContent": seen}
        case "resources/list":
            return {"resources": [{"uri": "db://schema", "name": "schema"}]}
        case "resources/templates/list":
            templates = (
                [] if "no-templates" in sys.argv else [{"uriTemplate": "db://{table}", "name": "table"}]
            )
            return {"resourceTemplates": templates}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"{sys.argv[1]} {params['uri']}"}]}
    return None


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        outcome = (
            {"error": {"code": -32601, "message": "no such method"}} if result is None else {"result": result}
        )
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
