// Arranges addons by their dependencies: into groups that hang together, and each group into layers.

/** `addons` is in load order. An addon's layer comes after those of the dependencies that precede it. */
export function groups(addons) {
  const byId = new Map(addons.map((addon) => [addon.id, addon]));
  const neighbours = new Map(addons.map((addon) => [addon, []]));
  const depths = new Map();
  for (const addon of addons) {
    const needs = addon.dependencies.map((id) => byId.get(id)).filter(Boolean);
    depths.set(addon, Math.max(0, ...needs.map((it) => (depths.get(it) ?? -1) + 1)));
    for (const needed of needs) {
      neighbours.get(addon).push(needed);
      neighbours.get(needed).push(addon);
    }
  }
  const seen = new Set();
  return addons.flatMap((first) => {
    if (seen.has(first)) return [];
    const members = new Set([first]);
    for (const member of members) {
      seen.add(member);
      neighbours.get(member).forEach((it) => members.add(it));
    }
    const layers = [];
    members.forEach((member) => (layers[depths.get(member)] ??= []).push(member));
    return [untangle(layers.filter(Boolean))];
  });
}

/** Puts each addon level with what it needs, so that few edges cross. */
function untangle(layers) {
  const heights = new Map();
  for (const layer of layers) {
    const wish = (addon) => {
      const known = addon.dependencies.map((id) => heights.get(id)).filter((it) => it != null);
      return known.reduce((sum, it) => sum + it, 0) / (known.length || 1);
    };
    layer.sort((a, b) => wish(a) - wish(b));
    layer.forEach((addon, at) => heights.set(addon.id, (at + 0.5) / layer.length));
  }
  return layers;
}

/** The top left corner of each addon. A layer of more than `size.rows` takes several columns. */
export function positions(layers, size) {
  const tallest = Math.min(size.rows, Math.max(...layers.map((layer) => layer.length)));
  const [down, across] = [size.height + size.gap, size.width + size.gap];
  const places = new Map();
  let left = 0;
  for (const layer of layers) {
    const columns = Math.ceil(layer.length / size.rows);
    const top = ((tallest - Math.ceil(layer.length / columns)) * down) / 2;
    layer.forEach((addon, at) => {
      places.set(addon.id, { x: left + (at % columns) * across, y: top + Math.floor(at / columns) * down });
    });
    left += columns * across - size.gap + size.reach;
  }
  return { places, width: left - size.reach, height: tallest * down - size.gap };
}
