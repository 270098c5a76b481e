// One input for each property of a tool's schema. Each gives JSON text, so that a number keeps every digit.

import { el } from "./dom.js";

/** The schema behind a local `$ref`, or behind a choice between it and null. */
function resolve(schema, root) {
  const path = typeof schema?.$ref === "string" && schema.$ref.startsWith("#/") && schema.$ref.split("/").slice(1);
  const target = path ? path.reduce((within, key) => within?.[key], root) : null;
  const choices = [schema?.anyOf ?? schema?.oneOf ?? []].flat().filter((it) => it?.type !== "null");
  return { ...target, ...(choices.length === 1 && choices[0]), ...schema };
}

export function checkedJson(text, name) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    throw new Error(`${name} is not valid JSON`);
  }
}

/** `read` gives the value as JSON, or null if it is to be left out. */
export function field(name, given, root) {
  const schema = resolve(given, root);
  const types = [schema.type ?? []].flat().filter((type) => type !== "null");
  const isRequired = Array.isArray(root.required) && root.required.includes(name);
  const choices = Array.isArray(schema.enum) ? schema.enum : types.join() === "boolean" ? [true, false] : null;
  const isText = !choices && types.includes("string");
  const isNumber = types.length > 0 && types.every((type) => type === "integer" || type === "number");
  const show = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const attributes = { placeholder: "default" in schema ? show(schema.default) : !isText && !isNumber && "JSON", spellcheck: "false" };
  const input = choices
    ? el("select", el("option", { value: "" }), choices.map((it) => el("option", { value: JSON.stringify(it) }, show(it))))
    : el(isNumber ? "input" : "textarea", { ...attributes, rows: !isNumber && 1 });
  const note = [types.join(" or "), isRequired && "required"].filter(Boolean).join(", ");
  const help = typeof schema.description === "string" && el("small", schema.description);
  const read = () => {
    if (isText) return input.value !== "" || isRequired ? JSON.stringify(input.value) : null;
    return input.value.trim() === "" ? null : checkedJson(input.value, name);
  };
  return { name, read, element: el("label", el("span", el("b.name", name), el("small", note)), input, help) };
}
