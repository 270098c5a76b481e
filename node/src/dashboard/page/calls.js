// The third tab: the latest slow and failed calls of every front, and one call's waterfall.

import { el } from "./dom.js";
import { badge, card, duration, empty, href, matches, panelHead, table } from "./parts.js";
import { errorName, waterfall } from "./waterfall.js";

export const title = "Calls";

const MOST_ROWS = 100;

export const spansOf = (activity) =>
  Object.entries(activity.nodes).flatMap(([node, report]) => report?.spans.map((span) => ({ ...span, node })) ?? []);

const subject = (span) => span.attributes["gen_ai.tool.name"] ?? span.name;
const verdict = (span) => (errorName(span) ? badge("down", "failed") : span.slow ? badge("degraded", "slow") : badge("ready", "ok"));

export function view({ activity, item, query }) {
  const found = spansOf(activity).filter((span) => matches(query, span.name, span.node, span.trace, ...Object.values(span.attributes)));
  found.sort((a, b) => b.start_us + b.duration_us - a.start_us - a.duration_us);
  const row = (span) =>
    el(
      `tr.${span.trace === item ? "chosen" : ""}`,
      el("td.soft", new Date(span.start_us / 1000).toLocaleTimeString("en-GB")),
      el("td", verdict(span)),
      el("td.wide.cut", el("a.name.row", { href: href("calls", span.trace) }, subject(span)), el("small", span.attributes["error.message"] ?? errorName(span))),
      el("td", span.attributes["hivemesh.addon"]),
      el("td.soft", span.node),
      el("td.number", duration(span.duration_us / 1e6)),
    );
  const list = (spans, nothing) =>
    spans.length ? table(["Time", "Outcome", "Call", "Addon", "Front", "#Took"], spans.slice(0, MOST_ROWS).map(row)) : empty(nothing);
  const isNotable = (span) => span.slow || errorName(span);
  const isTrace = /^[0-9a-f]{32}$/.test(query);
  return [
    el("div", isTrace && el("p", el("a.action", { href: href("calls", query) }, "Open the trace with this id"))),
    card("Slow and failed", null, list(found.filter(isNotable), "There are none.")),
    card("Other recent calls", null, list(found.filter((span) => !isNotable(span)), "There are none.")),
  ];
}

export function details({ trace, item }) {
  if (trace?.id !== item) return [panelHead("calls", "Trace"), empty("Asking the nodes…")];
  const silent = trace.silent.length > 0 && el("p.banner", `No answer from ${trace.silent.join(", ")}, so spans may be missing.`);
  const request = trace.spans.find((span) => span.kind === "request");
  return [
    panelHead("calls", request ? subject(request) : "Trace", request && verdict(request)),
    el("p.soft", "Trace ", el("span.name", item)),
    silent,
    trace.spans.length ? waterfall(trace.spans) : empty("No node holds a span of this trace any more."),
  ];
}
