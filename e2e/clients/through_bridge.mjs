// The "client" of the conformance suite's client scenarios: a node that bridges the scenario's server, and a
// user of that node who tries everything that it lists. Usage: through_bridge.mjs HIVEMESH URL
import { spawn } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [hivemesh, url] = process.argv.slice(2);
const folder = mkdtempSync("bridge-");
writeFileSync(`${folder}/addon.toml`, `id = "scenario"\ntype = "mcp-bridge"\nurl = "${url}"\n`);
const node = spawn(hivemesh, ["serve", "--stdio", folder], { stdio: ["pipe", "pipe", "inherit"] });
const lines = createInterface(node.stdout)[Symbol.asyncIterator]();

const _meta = {
  "io.modelcontextprotocol/protocolVersion": "2026-07-28",
  "io.modelcontextprotocol/clientCapabilities": { elicitation: {}, sampling: {}, roots: {} },
};

// Filling in a form's defaults is the job of whoever shows it, so they must come through the bridge.
function accept({ params }) {
  const fields = Object.entries(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map(([name, it]) => [name, it.default ?? true])) };
}

async function request(method, params = {}) {
  node.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } })}\n`);
  const { result, error } = JSON.parse((await lines.next()).value);
  if (error) console.error(method, error);
  if (result?.resultType !== "input_required") return result;
  const answers = Object.entries(result.inputRequests).map(([key, question]) => [key, accept(question)]);
  if (params.name === "test_mrtr_echo_state") await request(method, { name: "test_mrtr_unrelated" });
  return request(method, { ...params, inputResponses: Object.fromEntries(answers), requestState: result.requestState });
}

const { tools } = await request("tools/list");
function example({ name, inputSchema }) {
  if (name === "json_schema_echo") return { schema: tools.find((it) => it.name.includes("2020")).inputSchema };
  const fields = Object.entries(inputSchema.properties ?? {});
  return Object.fromEntries(fields.map(([field, { type }]) => [field, type === "string" ? "text" : 2]));
}

const { toolCalls } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
for (const call of toolCalls ?? tools.map((it) => ({ name: it.name, arguments: example(it) }))) {
  await request("tools/call", call);
}
for (const { uri } of (await request("resources/list")).resources) await request("resources/read", { uri });
for (const { name } of (await request("prompts/list")).prompts) await request("prompts/get", { name });
node.stdin.end();
