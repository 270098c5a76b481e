// Rates and latencies, from the differences between readings of the nodes' counters.

const WINDOW_MS = 60_000;
/** The key for all tools together. */
export const ALL = Symbol("all");

let bounds = [];
let readings = [];

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export function note(activity) {
  bounds = activity.bounds;
  const answering = Object.entries(activity.nodes).filter(([, report]) => report);
  const tools = new Map();
  for (const [name, { errors, buckets }] of answering.flatMap(([, report]) => Object.entries(report.tools))) {
    for (const key of [name, ALL]) {
      const old = tools.get(key);
      const merged = buckets.map((count, at) => count + (old?.buckets[at] ?? 0));
      tools.set(key, { errors: errors + (old?.errors ?? 0), calls: sum(merged), buckets: merged });
    }
  }
  const reading = { at: performance.now(), nodes: answering.map(([name]) => name).join(), tools };
  const last = readings.at(-1);
  // Counters of other nodes, or of one that has restarted, cannot be compared.
  if (last && (last.nodes !== reading.nodes || calls(last, ALL) > calls(reading, ALL))) readings = [];
  readings = [...readings.filter((it) => it.at > reading.at - WINDOW_MS), reading];
}

const calls = (reading, key) => reading.tools.get(key)?.calls ?? 0;
const rate = (from, to, key) => Math.max(0, calls(to, key) - calls(from, key)) / ((to.at - from.at) / 1000);

function quantile(buckets, share) {
  let rank = share * sum(buckets);
  const at = buckets.findIndex((count) => count > 0 && (rank -= count) <= 0);
  if (at < 0) return null;
  const [low, high] = [bounds[at - 1] ?? 0, bounds[at] ?? bounds.at(-1)];
  return high + ((high - low) * rank) / buckets[at];
}

/** Latencies are of the last minute, or of all time if that had no calls. Null for a tool that nobody has called. */
export function usage(key) {
  const now = readings.at(-1)?.tools.get(key);
  if (!now) return null;
  const then = readings[0].tools.get(key);
  const recent = now.buckets.map((count, at) => count - (then?.buckets[at] ?? 0));
  const buckets = sum(recent) > 0 ? recent : now.buckets;
  return {
    calls: now.calls,
    errors: now.errors,
    rate: readings.length > 1 ? rate(readings.at(-6) ?? readings[0], readings.at(-1), key) : null,
    history: readings.slice(1).map((reading, at) => rate(readings[at], reading, key)),
    p50: quantile(buckets, 0.5),
    p99: quantile(buckets, 0.99),
  };
}
