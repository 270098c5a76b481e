// Keeps the page in step with the mesh and the address. An address is `#TAB` or `#TAB/ITEM`.

import { read } from "./api.js";
import * as calls from "./calls.js";
import { el, patch } from "./dom.js";
import * as mesh from "./mesh.js";
import { badge, empty } from "./parts.js";
import * as tools from "./tools.js";
import { offerTrial } from "./trial.js";
import { note } from "./usage.js";

const VIEWS = new Map(Object.entries({ mesh, tools, calls }));
const POLL_MS = 1000;
/** Definitions are large, so they are read again only this often, or when the status changes. */
const TOOLS_MS = 10_000;

const part = (id) => document.getElementById(id);
const state = { status: null, tools: [], activity: null, trace: null, trouble: null };
let toolsRead = { at: 0, status: "" };

function place() {
  const [tab, item = ""] = location.hash.slice(1).split("/");
  try {
    return { tab: VIEWS.has(tab) ? tab : "mesh", item: decodeURIComponent(item) };
  } catch {
    return { tab: "mesh", item: "" };
  }
}

function render() {
  const { tab, item } = place();
  const link = (name) => el("a", { href: `#${name}`, "aria-current": name === tab && "page" }, VIEWS.get(name).title);
  patch(part("tabs"), [...VIEWS.keys()].map(link));
  patch(part("link"), state.trouble ? badge("down", "No answer") : state.status && badge("ready", "Live"));
  const away = state.status?.registry_error && `The registry is away: ${state.status.registry_error}`;
  const warning = state.trouble ?? away;
    const readOnly = state.status?.write_error && `The registry cannot be written: ${state.status.write_error}`;
  const notice = warning ? [warning, state.status && ". This is the mesh as last seen."] : [readOnly];
  const banner = el("p.banner", { hidden: !warning && !readOnly }, ...notice);
  if (!state.status) return patch(part("view"), banner, empty("Connecting…"));

  const shown = { ...state, item, query: part("search").value.trim().toLowerCase() };
  patch(part("view"), banner, VIEWS.get(tab).view(shown));
  part("side").hidden = !item;
  part("side").className = tab;
  patch(part("details"), item ? VIEWS.get(tab).details(shown) : []);
  offerTrial(part("trial"), tab === "tools" && state.tools.find((tool) => tool.name === item));
}

/** What a node has once shown stays, as its buffer may move on. */
async function readTrace() {
  const { tab, item } = place();
  if (tab !== "calls" || !item) return;
  const activity = await read(`traces/${encodeURIComponent(item)}`);
  const known = state.trace?.id === item ? state.trace.spans : [];
  const spans = new Map([...calls.spansOf(activity), ...known].map((span) => [span.id, span]));
  const silent = Object.keys(activity.nodes).filter((name) => !activity.nodes[name]);
  if (place().item === item) state.trace = { id: item, spans: [...spans.values()], silent };
}

async function attempt(work) {
  try {
    await work();
    state.trouble = null;
  } catch (error) {
    state.trouble = `The node does not answer: ${error.message}`;
  }
  render();
}

async function refresh() {
  const [status, activity] = await Promise.all([read("status"), read("activity"), readTrace()]);
  note(activity);
  const summary = JSON.stringify(status.addons.map((addon) => [addon.id, addon.state, addon.version]));
  if (summary !== toolsRead.status || Date.now() - toolsRead.at > TOOLS_MS) {
    state.tools = (await read("tools")).tools;
    toolsRead = { at: Date.now(), status: summary };
  }
  Object.assign(state, { status, activity });
}

let lastTab = place().tab;
addEventListener("hashchange", () => {
  if (place().tab !== lastTab) part("search").value = "";
  lastTab = place().tab;
  render();
  readTrace().then(render, render);
});
part("search").addEventListener("input", render);
addEventListener("keydown", (event) => {
  if (event.target.matches("input, textarea, select")) return;
  if (event.key === "Escape") location.hash = place().tab;
  if (event.key === "/") {
    event.preventDefault();
    part("search").focus();
  }
});

render();
for (;;) {
  if (!document.hidden) await attempt(refresh);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
