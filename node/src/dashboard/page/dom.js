// Builds and updates elements. Text only ever becomes a text node, so nothing from an addon is markup.

const SVG = new Set(["svg", "path"]);

/** `el("a.chip", {href}, "text")`. Attributes are optional, and null or false children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value != null && value !== false) set(element, name, value);
    }
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function set(element, name, value) {
  // The content security policy refuses a style attribute, but not the style object.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Gives `parent` these children by changing only what differs, so that focus, scroll and selection stay. */
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const existing = [...parent.childNodes];
  existing.slice(wanted.length).forEach((old) => old.remove());
  wanted.forEach((fresh, index) => {
    const old = existing[index];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.nodeName !== fresh.nodeName || old instanceof Text) old.replaceWith(fresh);
    else {
      old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
      for (const { name, value } of fresh.attributes) set(old, name, value);
      patch(old, [...fresh.childNodes]);
    }
  });
}
