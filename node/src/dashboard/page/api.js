// Requests to the node, with the operator's token once one is needed. The token lasts as long as the tab.

const dialog = document.getElementById("sign-in");
let signingIn;

function signIn(why) {
  document.getElementById("refusal").textContent = why;
  signingIn ??= new Promise((resolve) => {
    dialog.showModal();
    dialog.addEventListener("close", resolve, { once: true });
  }).then(() => (signingIn = undefined));
  return signingIn;
}

dialog.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header can hold nothing else.
  sessionStorage.setItem("token", document.getElementById("token").value.replace(/[^!-~]/g, ""));
  event.target.reset();
  dialog.close();
});

function send(path, options) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) } });
}

export async function read(endpoint) {
  for (;;) {
    const response = await send(`api/${endpoint}`, { signal: AbortSignal.timeout(10_000) });
    if (response.ok) return response.json();
    const why = (await response.json().catch(() => null))?.error?.message ?? `HTTP ${response.status}`;
    if (![401, 403].includes(response.status)) throw new Error(why);
    await signIn(why);
  }
}

const randomHex = (bytes) =>
  Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Numbers keep their digits, however many they have. */
const parseExactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value,
  );

/** Calls a tool as an MCP client would. `argumentsText` is JSON. */
export async function callTool(name, argumentsText, signal) {
  const trace = randomHex(16);
  const response = await send("mcp", {
    method: "POST",
    signal,
    headers: {
      "content-type": "application/json",
      accept: "application/json",
      "mcp-protocol-version": "2025-11-25",
      traceparent: `00-${trace}-${randomHex(8)}-01`,
      tracestate: "hivemesh=keep",
    },
    body: `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":${JSON.stringify(name)},"arguments":${argumentsText}}}`,
  });
  return { ...parseExactly(await response.text()), trace };
}
