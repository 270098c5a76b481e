// Lists and calls tools with an official TypeScript client, and prints what it got as JSON.
// Usage: node list_and_call.mjs NODE_MODULES v1|v2-legacy|v2-modern TARGET CALLS
// TARGET is a URL or a command, and CALLS is [[name, arguments], ...], both as JSON.
import { createRequire } from "node:module";

const [modules, flavour, targetText, callsText] = process.argv.slice(2);
const load = createRequire(`${modules}/`);
const sdk =
  flavour === "v1"
    ? ["index", "stdio", "streamableHttp"].map((part) => load(`@modelcontextprotocol/sdk/client/${part}.js`))
    : [load("@modelcontextprotocol/client"), load("@modelcontextprotocol/client/stdio")];
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign({}, ...sdk);

const target = JSON.parse(targetText);
const options = flavour === "v2-modern" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(
  Array.isArray(target)
    ? new StdioClientTransport({ command: target[0], args: target.slice(1) })
    : new StreamableHTTPClientTransport(new URL(target)),
);
const { tools } = await client.listTools();
const results = [];
for (const [name, input] of JSON.parse(callsText)) {
  results.push(await client.callTool({ name, arguments: input }));
}
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
await client.close();
