// The spans of one trace, from any number of nodes, on one time line.

import { el } from "./dom.js";
import { duration, worded } from "./parts.js";

const ERRORS = {
  tool_error: "The tool reported an error, or its arguments did not fit",
  cancelled: "Cancelled",
  "-32602": "Invalid parameters, or an unknown name",
};
const CONTENT = { "gen_ai.tool.call.arguments": "Arguments", "gen_ai.tool.call.result": "Result", "mcp.resource.uri": "Resource" };

export function errorName({ attributes }) {
  const type = attributes["error.type"];
  return type && (ERRORS[type] ?? `Error ${type}`);
}

/** Depth first. Nodes' clocks differ, so a span from another node that lies outside its parent is centred in it. */
function arrange(spans) {
  const ids = new Set(spans.map((span) => span.id));
  const children = Map.groupBy(spans.toSorted((a, b) => a.start_us - b.start_us), (span) => (ids.has(span.parent) ? span.parent : null));
  const visit = (span, parent) => {
    let start = span.start_us + (parent?.shift ?? 0);
    const room = parent ? parent.duration_us - span.duration_us : 0;
    if (parent && parent.node !== span.node && (start < parent.start || start > parent.start + room)) {
      start = parent.start + Math.max(0, room / 2);
    }
    const row = { ...span, start, shift: start - span.start_us, depth: parent ? parent.depth + 1 : 0 };
    return [row, ...(children.get(span.id) ?? []).flatMap((child) => visit(child, row))];
  };
  return (children.get(null) ?? []).flatMap((root) => visit(root));
}

function label({ kind, name, attributes }) {
  const retry = attributes["hivemesh.retry"] ? ` (retry ${attributes["hivemesh.retry"]})` : "";
  if (kind === "hop") return `to ${attributes["hivemesh.node"]}${retry}`;
  return kind === "addon" ? `${attributes["hivemesh.addon"]}: ${name.replace(/^tools\/call /, "")}${retry}` : name;
}

export function waterfall(spans) {
  const rows = arrange(spans);
  const first = Math.min(...rows.map((row) => row.start));
  const total = Math.max(1, ...rows.map((row) => row.start + row.duration_us - first));
  const percent = (micros) => `${((100 * micros) / total).toFixed(2)}%`;
  const cause = (row) => row.attributes["error.message"] ?? errorName(row);
  // A failure is told where it began, and not again by each span that passed it on.
  const isOrigin = (row) => cause(row) && !rows.some((other) => other.parent === row.id && cause(other) === cause(row));
  const line = (row) =>
    el(
      `div.span.${row.kind}-span.${cause(row) ? "failed" : ""}`,
      el("span.what", { style: `padding-left:${Math.min(row.depth, 10) * 12}px`, title: label(row) }, el("b", label(row)), el("small", `on ${row.node}`)),
      el("span.track", el("i", { style: `left:${percent(row.start - first)};width:${percent(row.duration_us)}` })),
      el("span.number", duration(row.duration_us / 1e6)),
      isOrigin(row) && el("p.bad", worded(cause(row))),
    );
  const content = rows.flatMap((row) => Object.entries(row.attributes)).filter(([key]) => key in CONTENT);
  const axis = el("div.axis", el("span"), el("span.track", [0, total / 2, total].map((at) => el("small", at ? duration(at / 1e6) : "0"))));
  return [el("div.waterfall", axis, rows.map(line)), content.map(([key, text]) => [el("h3", CONTENT[key]), el("pre", text)])];
}
