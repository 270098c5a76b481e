// The second tab: every tool with its owner, the addons that it overrides, and its use.

import { el } from "./dom.js";
import { addonLink, badge, card, count, duration, empty, facts, href, matches, panelHead, round, sparkline, table } from "./parts.js";
import { usage } from "./usage.js";

export const title = "Tools";

const MOST_ROWS = 200;
const HEADINGS = ["Tool", "Owner", "", "#Calls/s", "#Failed", "#Median", "#99%"];

const description = (tool) => (tool.listed ? String(tool.definition.description ?? "") : "Reserved, but not listed.");

export function view({ status, tools, item, query }) {
  const states = new Map(status.addons.map((addon) => [addon.id, addon.state]));
  const found = tools.filter((tool) => matches(query, tool.name, tool.addon, description(tool), ...tool.shadows));
  const rows = found.map((tool) => [tool, usage(tool.name)]);
  rows.sort(([a, aUse], [b, bUse]) => !!bUse - !!aUse || a.name.localeCompare(b.name));
  const row = ([tool, used]) =>
    el(
      `tr.${tool.name === item ? "chosen" : ""}`,
      el("td.wide.cut", el("a.name.row", { href: href("tools", tool.name) }, tool.name), el("small", description(tool).slice(0, 200))),
      el("td", badge(states.get(tool.addon) ?? "ready", tool.addon), tool.shadows.length > 0 && el("small", `over ${tool.shadows.toReversed().join(", ")}`)),
      el("td", used && sparkline(used.history)),
      el("td.number", used?.rate == null ? "–" : round(used.rate)),
      el(`td.number.${used?.errors ? "bad" : ""}`, used ? used.errors.toLocaleString("en") : "–"),
      el("td.number", duration(used?.p50)),
      el("td.number", duration(used?.p99)),
    );
  const note = found.length > MOST_ROWS ? `${MOST_ROWS} of ${count(found.length, "tool")}: search for the rest` : count(found.length, "tool");
  return card("Tools", note, found.length ? table(HEADINGS, rows.slice(0, MOST_ROWS).map(row)) : empty("No tool matches."));
}

export function details({ status, tools, item }) {
  const tool = tools.find((it) => it.name === item);
  if (!tool) return [panelHead("tools", item), empty("There is no such tool.")];
  const hints = Object.entries(tool.definition?.annotations ?? {}).filter(([, value]) => value === true);
  return [
    panelHead("tools", item),
    el("p.prose", description(tool)),
    facts([
      ["Owner", status.order.includes(tool.addon) ? [addonLink(tool.addon)] : tool.addon],
      ["Overrides", tool.shadows.toReversed().map(addonLink)],
      ["Hints", hints.map(([name]) => name.replace(/Hint$/, "")).join(", ")],
    ]),
  ];
}
