"""The addon's life cycle, with no node and no network."""

import json
import unittest

from addon import addon
from wire import ENUMS, decode, encode


async def events(tool, arguments, **more):
    request = {"method": ENUMS["METHOD_CALL_TOOL"], "name": tool, "arguments": json.dumps(arguments), **more}
    return [event async for event in addon.call(decode("CallRequest", encode("CallRequest", request)))]


async def hello(**arguments):
    return json.loads((await events("hello", arguments))[-1]["result"])


async def definition():
    return json.loads((await anext(addon.watch({})))["tools"][0])


class LifeCycle(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        await addon.initialize({})

    async def test_it_knows_its_id_and_the_contracts_version(self):
        self.assertEqual(await addon.describe({}), {"protocol_version": 1, "id": "my-addon"})

    async def test_it_is_healthy_once_started(self):
        self.assertEqual((await addon.health({}))["status"], ENUMS["STATUS_OK"])

    async def test_it_publishes_hello_with_a_description(self):
        self.assertEqual((await definition())["description"], "Greet someone by name.")

    async def test_hello_needs_a_name(self):
        self.assertEqual((await definition())["inputSchema"]["required"], ["name"])

    async def test_hello_is_safe_to_retry(self):
        self.assertTrue((await definition())["annotations"]["readOnlyHint"])

    async def test_hello_greets(self):
        self.assertEqual((await hello(name="Ada"))["content"][0]["text"], "Hello, Ada!")

    async def test_hello_uses_the_configured_greeting(self):
        await addon.initialize({"config": '{"greeting": "Hi"}'})
        self.assertEqual((await hello(name="Ada"))["content"][0]["text"], "Hi, Ada!")

    async def test_hello_logs_when_the_client_asks(self):
        self.assertIn("log", (await events("hello", {"name": "Ada"}, log_level="debug"))[0])

    async def test_hello_refuses_an_empty_name(self):
        self.assertTrue((await hello(name=" "))["isError"])

    async def test_hello_refuses_a_missing_name(self):
        self.assertTrue((await hello())["isError"])

    async def test_an_unknown_tool_is_an_error(self):
        self.assertEqual((await events("nope", {}))[0]["error"]["code"], -32602)

    async def test_it_starts_again_after_two_shutdowns(self):
        await addon.shutdown({})
        await addon.shutdown({})
        await addon.initialize({})
        self.assertNotIn("isError", await hello(name="Ada"))
