// The form for trying a tool, and its result. It is built once for each tool, so that what is typed stays.

import { callTool } from "./api.js";
import { el } from "./dom.js";
import { checkedJson, field } from "./fields.js";
import { badge, duration, href } from "./parts.js";

const LONGEST_RESULT = 200_000;
let offered;

export function offerTrial(place, tool) {
  const wanted = tool?.listed ? JSON.stringify([tool.name, tool.definition.inputSchema]) : null;
  if (wanted !== offered) place.replaceChildren(...(wanted ? trial(tool) : []));
  offered = wanted;
}

function trial(tool) {
  const schema = tool.definition.inputSchema ?? {};
  const fields = Object.entries(schema.properties ?? {}).map(([name, property]) => field(name, property, schema));
  const whole = el("textarea", { rows: 3, placeholder: "{}", spellcheck: "false", "aria-label": "Arguments as JSON" });
  const [button, outcome] = [el("button", "Call"), el("div.outcome", { role: "status" })];
  const form = el("form", fields.map((it) => it.element), el("details", el("summary", "Give JSON instead"), whole), button);
  const argumentsText = () => {
    if (whole.parentElement.open && whole.value.trim()) return checkedJson(whole.value, "The text");
    const members = fields.map((it) => [JSON.stringify(it.name), it.read()]).filter(([, value]) => value != null);
    return `{${members.map((member) => member.join(":")).join()}}`;
  };

  let running;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (running) return running.abort(new Error("The call was cancelled"));
    [running, button.textContent] = [new AbortController(), "Cancel"];
    outcome.replaceChildren(el("p", badge("starting", "running")));
    const began = performance.now();
    try {
      const response = await callTool(tool.name, argumentsText(), running.signal);
      outcome.replaceChildren(...result(response, (performance.now() - began) / 1000));
    } catch (error) {
      outcome.replaceChildren(el("p.bad", error.message));
    }
    [running, button.textContent] = [null, "Call"];
    outcome.scrollIntoView({ block: "nearest" });
  });
  return [el("h3", "Try it"), form, outcome];
}

function result({ result, error, trace }, seconds) {
  const pretty = (value) => JSON.stringify(value, null, 2);
  const blocks = Array.isArray(result?.content) ? result.content : [];
  const texts = error ? [error.message]
    : result.structuredContent ? [pretty(result.structuredContent)]
    : blocks.map((block) => block?.text ?? (block?.data ? `[${block.mimeType}]` : pretty(block)));
  const verdict = error || result.isError ? badge("down", "failed") : badge("ready", "ok");
  return [
    el("p", verdict, el("span.soft", duration(seconds)), el("a.action", { href: href("calls", trace) }, "Open its waterfall")),
    ...texts.map((text) => el("pre", String(text).slice(0, LONGEST_RESULT))),
  ];
}
