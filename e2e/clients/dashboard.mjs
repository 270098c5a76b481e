// Uses the dashboard as an operator would, and prints what it saw as JSON.
// Usage: node dashboard.mjs '{"modules", "chromium", "url", "pid", "stranger", "operator"}'
// The last two are tokens. The process `pid` is killed on the way.

import { createRequire } from "node:module";

const { modules, chromium, url, pid, stranger, operator } = JSON.parse(process.argv[2]);
const playwright = createRequire(`${modules}/`)("playwright-core");
const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
const browser = await playwright.chromium.launch({ executablePath: chromium, args });
const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
page.setDefaultTimeout(90_000);

const seen = { mishaps: [] };
page.on("pageerror", (error) => seen.mishaps.push(error.message));
page.on("dialog", (dialog) => seen.mishaps.push(dialog.message()));
page.on("console", (line) => line.type() === "error" && !/status of 40[13]/.test(line.text()) && seen.mishaps.push(line.text()));
page.on("request", (request) => request.url().startsWith(url) || seen.mishaps.push(request.url()));

async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.getByRole("button", { name: "Sign in" }).click();
}

await page.goto(url);
await signIn(stranger);
await page.getByText("This takes an operator").waitFor();
await signIn(operator);

await page.locator(".addon.ready", { hasText: "base" }).waitFor();
process.kill(pid, "SIGKILL");
await page.locator(".addon.down", { hasText: "base" }).waitFor();
seen.cause = await page.locator(".causes").innerText();

async function call(tool, token) {
  await page.getByRole("link", { name: "Tools", exact: true }).click();
  await page.getByRole("heading", { name: "Tools" }).waitFor();
  await page.getByLabel("Search").fill(tool);
  seen.found = await page.locator("a.row").allInnerTexts();
  await page.locator("a.row").click();
  await page.locator("#trial").getByLabel("token").fill(token);
  await page.getByRole("button", { name: "Call" }).click();
  seen.description = await page.locator("#details .prose").innerText();
  seen.result = await page.locator(".outcome pre").innerText();
  if (await page.locator(":is(main, aside) img").count()) seen.mishaps.push("text has become markup");
  await page.getByRole("link", { name: "Open its waterfall" }).click();
  await page.locator(".waterfall").waitFor();
}

await call("lookup", "");
await page.locator("tr", { hasText: "failed" }).getByRole("link", { name: "lookup" }).waitFor();
seen.failure = await page.locator(".waterfall .bad").innerText();
await call("report", "typed in");
seen.waterfall = (await page.locator(".waterfall .what").allInnerTexts()).map((text) => text.replace("\n", " "));

await browser.close();
console.log(JSON.stringify(seen));
