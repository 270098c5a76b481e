// The small pieces that every view is made of.

import { el } from "./dom.js";

export const href = (tab, item) => `#${tab}/${encodeURIComponent(item)}`;
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const round = (number) => Number(number.toPrecision(3)).toLocaleString("en");
export const badge = (state, text = state) => el(`span.badge.${state}`, text);
export const addonLink = (id) => el("a.name", { href: href("mesh", id) }, id);
export const empty = (text) => el("p.empty", text);
export const matches = (query, ...texts) => texts.some((text) => String(text ?? "").toLowerCase().includes(query));

/** The mesh's messages have names in backticks. */
export const worded = (text) => (text ?? "").split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 0.001) return `${round(seconds * 1e6)} µs`;
  return seconds < 1 ? `${round(seconds * 1e3)} ms` : `${round(seconds)} s`;
}

export const card = (title, note, ...body) =>
  el("section.card", el("h2", title, note && el("small", note)), body);

export const panelHead = (tab, title, ...rest) =>
  el("div.panel-head", el("h2", title), rest, el("a.close", { href: `#${tab}`, "aria-label": "Close" }, "×"));

/** A heading that starts with `#` is over numbers. */
export function table(headings, rows) {
  const heading = (text) => (text.startsWith("#") ? el("th.number", text.slice(1)) : el("th", text));
  return el("div.scroll", el("table", el("thead", el("tr", headings.map(heading))), el("tbody", rows)));
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value?.length);
  return el("dl", known.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

export function sparkline(values) {
  if (values.length < 2) return el("svg.spark");
  const top = Math.max(...values) || 1;
  const line = values.map((value, at) => `${((100 * at) / (values.length - 1)).toFixed(1)},${(23 - (21 * value) / top).toFixed(1)}`);
  const box = { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": "true" };
  return el("svg.spark", box, el("path.area", { d: `M0,24 L${line.join(" ")} 100,24z` }), el("path", { d: `M${line.join(" ")}` }));
}
