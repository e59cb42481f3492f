// The only way that the viewer makes elements. Strings become text nodes, so stored markup stays text.

// Controls, which would be invisible, and the marks that reorder the text around them.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g;

export function visible(text) {
  return text.replace(UNSEEN, (char) => {
    const code = char.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** Replaces an element's children. Lists are flattened; null, false and "" are left out. */
export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return element;
}

/** `h("a.title", {href}, "text")`. The attributes are optional; `style` is an object, and `onx` a listener. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (rest[0]?.constructor === Object) configure(element, rest.shift());
  return fill(element, rest);
}

export function svg(tag, attributes, ...children) {
  return fill(configure(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

function configure(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name === "class") element.classList.add(...[value].flat().filter(Boolean));
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return element;
}

/** Hands a Blob to the browser's downloads. */
export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name.replace(/[^\p{L}\p{N}@._-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
