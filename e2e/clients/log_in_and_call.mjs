// The official client, which has only a client id and a secret, calls a tool and prints the result.
// Usage: node log_in_and_call.mjs NODE_MODULES URL TOOL
import { createRequire } from "node:module";

const [modules, url, name] = process.argv.slice(2);
const { Client, ClientCredentialsProvider, StreamableHTTPClientTransport } = createRequire(`${modules}/`)(
  "@modelcontextprotocol/client",
);
const authProvider = new ClientCredentialsProvider({ clientId: "robot", clientSecret: "correct-horse" });
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
console.log(JSON.stringify(await client.callTool({ name, arguments: {} })));
await client.close();
