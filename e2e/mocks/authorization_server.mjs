// A small OAuth authorization server. It prints its URL, which is on 127.0.0.1: clients send secrets nowhere else without TLS.
// Beside the standard endpoints, POST /mint signs any claims, and POST /rotate replaces the key.
import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

let issuer;
const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("rsa", { modulusLength: 2048 }) });
let key = newKey();

function mint({ alg = "RS256", ...claims }) {
  const part = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const exp = Math.floor(Date.now() / 1000) + 3600;
  const signed = `${part({ alg, kid: key.kid })}.${part({ iss: issuer, exp, ...claims })}`;
  return `${signed}.${alg === "none" ? "" : sign("sha256", Buffer.from(signed), key.privateKey).toString("base64url")}`;
}

const routes = {
  "/.well-known/oauth-authorization-server": () => ({
    issuer,
    authorization_endpoint: `${issuer}/authorize`,
    token_endpoint: `${issuer}/token`,
    response_types_supported: ["code"],
    grant_types_supported: ["client_credentials"],
    token_endpoint_auth_methods_supported: ["client_secret_basic"],
  }),
  "/keys": () => ({ keys: [{ kty: "unheard-of" }, { ...key.publicKey.export({ format: "jwk" }), kid: key.kid }] }),
  "/token": (body, headers) => {
    const form = new URLSearchParams(body);
    if (headers.authorization !== `Basic ${btoa("robot:correct-horse")}`) return { error: "invalid_client" };
    const access_token = mint({ sub: "robot", aud: form.get("resource") });
    return { access_token, token_type: "Bearer", expires_in: 3600 };
  },
  "/mint": (body) => mint(JSON.parse(body)),
  "/rotate": () => (key = newKey()).kid,
};

const server = createServer(async (request, response) => {
  const answer = routes[request.url]?.(await text(request), request.headers);
  response.writeHead(answer ? (answer.error ? 401 : 200) : 404, { "content-type": "application/json" });
  response.end(JSON.stringify(answer ?? {}));
}).listen(0, "127.0.0.1", () => console.log((issuer = `http://127.0.0.1:${server.address().port}`)));
