// The dependency graph. In a large mesh addons shrink to dots, except where someone is likely to be looking.

import { el } from "./dom.js";
import { groups, positions } from "./layout.js";
import { count, href, matches } from "./parts.js";

const NAMED = { width: 176, height: 48, gap: 12, reach: 52, rows: 40 };
const DOTS = { width: 14, height: 14, gap: 4, reach: 26, rows: 10 };
const MOST_NAMED = 40;

export function graph({ status, tools, item, query }) {
  const isLarge = status.addons.length > MOST_NAMED;
  const isFound = (addon) => matches(query, addon.id, addon.state, addon.description);
  const standsOut = (addon) => addon.state !== "ready" || (query !== "" && isFound(addon));
  const owned = Map.groupBy(tools, (tool) => tool.addon);

  const box = (addon, isNamed, style) => {
    const marks = [addon.state, addon.id === item && "chosen", !isFound(addon) && "faint"].filter(Boolean).join(".");
    const attributes = { href: href("mesh", addon.id), title: `${addon.id}: ${addon.reason ?? addon.state}`, style };
    if (!isNamed) return el(`a.dot.${marks}`, attributes);
    const note = addon.state === "ready" ? count(owned.get(addon.id)?.length ?? 0, "tool") : addon.state;
    return el(`a.addon.${marks}`, attributes, el("b", addon.id), el("small", `${note} · ${addon.type}`));
  };

  const drawing = (layers) => {
    const members = layers.flat();
    const isNamed = !isLarge || (members.length <= MOST_NAMED / 3 && members.some(standsOut));
    const size = isNamed ? NAMED : DOTS;
    const { places, width, height } = positions(layers, size);
    const edges = members.flatMap((addon) =>
      addon.dependencies.filter((id) => places.has(id)).map((id) => {
        const [from, to] = [places.get(id), places.get(addon.id)];
        const [x, middle, bend] = [from.x + size.width, size.height / 2, size.reach * 0.6];
        const mark = [id, addon.id].includes(item) ? "chosen" : addon.cause === id ? "cause" : "";
        const d = `M${x},${from.y + middle} C${x + bend},${from.y + middle} ${to.x - bend},${to.y + middle} ${to.x},${to.y + middle}`;
        return el(`path.${mark}`, { d });
      }),
    );
    const boxes = members.map((addon) => {
      const { x, y } = places.get(addon.id);
      return box(addon, isNamed, `left:${x}px;top:${y}px`);
    });
    const area = el("div.area", { style: `width:${width}px;height:${height}px` }, el("svg", edges), boxes);
    const caption = !isNamed && el("small", { style: `max-width:${Math.max(width, 140)}px` }, `${members[0].id} +${members.length - 1}`);
    return el(`div.group.${isNamed ? "named" : "dotted"}.${members.length > MOST_NAMED ? "dense" : ""}`, area, caption);
  };

  const all = groups(status.addons);
  const rank = (layers) => layers.flat().length + (layers.flat().some(standsOut) ? 1e6 : 0);
  const linked = all.filter((layers) => layers.length > 1).sort((a, b) => rank(b) - rank(a));
  const alone = all.filter((layers) => layers.length === 1).flat(2);
  const named = new Set(alone.filter((addon) => !isLarge || standsOut(addon)).slice(0, MOST_NAMED));
  return el(
    "div.graph",
    el("div.groups", linked.map(drawing)),
    linked.length > 0 && alone.length > 0 && el("h3", "With no dependencies or dependents"),
    el("div.loose", [...named].map((addon) => box(addon, true))),
    el("div.loose.dotted", alone.filter((addon) => !named.has(addon)).map((addon) => box(addon, false))),
  );
}
