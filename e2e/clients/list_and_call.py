"""Lists and calls tools with the official Python client, and prints what it got as JSON.

Usage: python list_and_call.py auto|legacy TARGET CALLS
TARGET is a URL or a command, and CALLS is [[name, arguments], ...], both as JSON.
"""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters, stdio_client


async def main(mode, target, calls):
    if isinstance(target, list):
        target = stdio_client(StdioServerParameters(command=target[0], args=target[1:]))
    async with Client(target, mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(name, arguments) for name, arguments in calls]
    results = [result.model_dump(by_alias=True, exclude_none=True) for result in results]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])))
