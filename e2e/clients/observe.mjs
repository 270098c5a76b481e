// Makes requests with an official TypeScript client that answers every question, and prints all that it saw.
// Usage: node observe.mjs NODE_MODULES legacy|modern TARGET REQUESTS
// TARGET is a URL or a command, and REQUESTS is [[method, params], ...], both as JSON.
import { createRequire } from "node:module";

const [modules, era, targetText, requestsText] = process.argv.slice(2);
const load = createRequire(`${modules}/`);
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");
const anything = load("zod").any();

const options = era === "modern" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const capabilities = { sampling: {}, elicitation: { form: {}, url: {} } };
const client = new Client({ name: "test", version: "1" }, { capabilities, ...options });
let questions;
const answers = {
  "elicitation/create": { action: "accept", content: { name: "Tester" } },
  "sampling/createMessage": { role: "assistant", model: "none", content: { type: "text", text: "Sampled" } },
};
for (const [method, answer] of Object.entries(answers)) {
  client.setRequestHandler(method, ({ params }) => (questions.push(params), answer));
}

const target = JSON.parse(targetText);
await client.connect(
  Array.isArray(target)
    ? new StdioClientTransport({ command: target[0], args: target.slice(1) })
    : new StreamableHTTPClientTransport(new URL(target)),
);
const seen = [];
for (const [method, params] of JSON.parse(requestsText)) {
  questions = [];
  const outcome = await client.request({ method, params }, anything).then(
    (result) => ({ result }),
    ({ code, message, data }) => ({ error: { code, message, data } }),
  );
  seen.push({ ...outcome, questions });
}
console.log(JSON.stringify({ instructions: client.getInstructions(), seen }));
await client.close();
