// The first tab: what is wrong and why, the dependency graph, and the nodes with their instances.

import { el } from "./dom.js";
import { graph } from "./graph.js";
import { addonLink, badge, card, count, duration, empty, facts, href, panelHead, round, sparkline, table, worded } from "./parts.js";
import { ALL, usage } from "./usage.js";

export const title = "Mesh";

const STATES = ["down", "degraded", "waiting", "starting", "ready"];
const MOST_LISTED = 8;

export function view(shown) {
  const { status } = shown;
  const drawing = status.addons.length ? graph(shown) : empty("There are no addons. Put a manifest in a folder that a node serves.");
  return [
    tiles(shown),
    el("div", causes(status)),
    card("Dependencies", "Each addon needs those to its left", drawing),
    card("Nodes", null, nodes(status)),
  ];
}

function tiles({ status, tools }) {
  const used = usage(ALL);
  const tile = (name, value, note, extra) => el("div.tile", el("small", name), el("b", value), el("span.soft", note), extra);
  const inState = (state) => status.addons.filter((addon) => addon.state === state).length;
  const unwell = STATES.slice(0, -1).filter(inState).map((state) => `${inState(state)} ${state}`);
  const shares = STATES.filter(inState).reverse().map((state) => el(`i.${state}`, { style: `flex-grow:${inState(state)}` }));
  const overridden = tools.filter((tool) => tool.shadows.length).length;
  return el(
    "div.tiles",
    tile("Addons ready", `${inState("ready")} of ${status.addons.length}`, unwell.join(", ") || "All is well", el("div.shares", shares)),
    tile("Tools", tools.length.toLocaleString("en"), `${overridden} overridden`),
    tile("Calls a second", round(used?.rate ?? 0), `${round(used?.errors ?? 0)} failed of ${count(used?.calls ?? 0, "call")}`, sparkline(used?.history ?? [])),
    tile("Median latency", duration(used?.p50), used ? `99% within ${duration(used.p99)}` : "No calls yet"),
  );
}

/** The addon, and then each dependency that explains the one before. */
function chain(addon, byId) {
  const links = new Set([addon]);
  for (const link of links) if (byId.has(link.cause)) links.add(byId.get(link.cause));
  return [...links];
}

const index = (status) => new Map(status.addons.map((addon) => [addon.id, addon]));
const lastOutput = (instance) => instance?.output && el("pre", instance.output.join("\n"));

function some(items, show) {
  const more = items.length - MOST_LISTED;
  return [items.slice(0, MOST_LISTED).map(show), more > 0 && el("span.soft", `and ${more} more`)];
}

function causes(status) {
  const byId = index(status);
  const byRoot = Map.groupBy(status.addons.filter((it) => it.state !== "ready"), (it) => chain(it, byId).at(-1));
  const worstFirst = [...byRoot].sort(([a, as], [b, bs]) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || bs.length - as.length);
  const row = ([root, all]) => {
    const others = all.filter((addon) => addon !== root);
    return el(
      `div.cause.${root.state}`,
      el("p", badge(root.state), addonLink(root.id), el("span", worded(root.reason))),
      lastOutput(root.instances.find((it) => it.output)),
      others.length > 0 && el("p.soft", `It affects ${count(others.length, "addon")}:`, some(others, (it) => addonLink(it.id))),
    );
  };
  return byRoot.size > 0 && card("Root causes", null, el("div.causes", some(worstFirst, row)));
}

function nodes(status) {
  const hosted = Map.groupBy(status.addons.flatMap((addon) => addon.instances.map((it) => ({ ...it, id: addon.id }))), (it) => it.node);
  const row = (node) => {
    const instances = (hosted.get(node.name) ?? []).sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
    const instance = ({ id, state, reason }) => {
      const link = { href: href("mesh", id), title: `${id}: ${reason ?? state}` };
      return instances.length > MOST_LISTED ? el(`a.dot.${state}`, link) : el(`a.badge.${state}`, link, id);
    };
    const health = !node.answers ? badge("down", "no answer") : node.draining ? badge("degraded", "draining") : badge("ready", "up");
    const roles = node.roles.map((role) => (role === "coordinator" && node.name === status.coordinator ? "coordinator (elected)" : role));
    return el(
      "tr",
      el("td", el("b.name", node.name), el("small", node.address)),
      el("td", health),
      el("td.soft", roles.join(", ")),
      el("td.wide", el("div.loose.dotted", instances.map(instance))),
    );
  };
  return table(["Node", "State", "Roles", "Instances"], status.nodes.map(row));
}

export function details({ status, tools, item }) {
  const byId = index(status);
  const addon = byId.get(item);
  if (!addon) return [panelHead("mesh", item), empty("There is no such addon.")];
  const links = chain(addon, byId);
  const why = (link, at) => el("p", badge(link.state), addonLink(link.id), el("span", at + 1 < links.length ? `needs ${link.cause}` : worded(link.reason)));
  const instance = (it) => el("div.cause", el("p", badge(it.state), el("b.name", it.node), el("span", worded(it.reason ?? it.version))), lastOutput(it));
  const own = tools.filter((tool) => tool.addon === item || tool.shadows.includes(item));
  const tool = (it) => el(`a.name.${it.addon === item ? "" : "shadowed"}`, { href: href("tools", it.name) }, it.name);
  return [
    panelHead("mesh", item, badge(addon.state)),
    addon.description && el("p.prose", addon.description),
    facts([
      ["Type", addon.type],
      ["Version", addon.version],
      ["Load order", `${status.order.indexOf(item) + 1} of ${status.order.length}`],
      ["Needs", addon.dependencies.map(addonLink)],
      ["Needed by", status.addons.filter((it) => it.dependencies.includes(item)).map((it) => addonLink(it.id))],
      ["Tools", own.map(tool)],
    ]),
    addon.state !== "ready" && [el("h3", "Why"), el(`div.cause.${addon.state}`, links.map(why))],
    addon.problems.length > 0 && [el("h3", "Left out"), addon.problems.map((problem) => el("p.prose", problem))],
    el("h3", "Instances"),
    addon.instances.length ? addon.instances.map(instance) : el("p.soft", "No live node offers it."),
  ];
}
