// The parts of a message: text, Markdown, reasoning, tool calls and their results.

import { h } from "../dom.js";
import { bytes, capital } from "../format.js";
import { diffView, patchView } from "./diff.js";
import { badge, fold } from "./widgets.js";

const HINT = 300; // characters of a folded part that its heading may show
const HEADINGS = /^h[1-6]$/;
const TAGS = new Set("p blockquote ul ol li pre code hr em strong s table thead tbody tr th td".split(" "));
const OLD_TEXT = /(?<=^|\.)old(?=_?(str|string|text)$)/i;

export function partView(part) {
  switch (part.type) {
    case "text":
      return textView(part);
    case "tool_call":
      return toolFold("Call", part);
    case "tool_result":
      return toolFold("Result", part);
    case "opaque": {
      const what = capital(part.what.replaceAll("_", " "));
      if (!part.text) return h(".row.small.muted", badge(what), part.what === "reasoning" && "It has no text that can be read.");
      return fold([h("span.muted", what), h("span.one-line.muted", hint(part.text))], () => h(".muted", textView(part)));
    }
    default: {
      // An attachment is described and never loaded: its URL could lead anywhere.
      const about = [part.media_type, part.size !== null && bytes(part.size), part.url].filter(Boolean).join(" · ");
      return h(".row.small.muted", badge(capital(part.type)), h("span", about));
    }
  }
}

function textView({ text, markdown }) {
  if (!markdown) return h(".prose", text);
  return markdown.length > 0 && h(".prose.markdown", markdown.map(markdownView));
}

/** Links and images are described, like attachments, so that nothing a model wrote can be followed or loaded. */
function markdownView(node) {
  if (typeof node === "string") return node;
  const { tag, url, start } = node;
  const children = node.children.map(markdownView);
  if (tag === "img") return h("span.muted", badge("Image"), " ", children, ` (${url})`);
  if (tag === "a") return [h("u", children), children.join("") !== url && h("span.muted", ` (${url})`)];
  if (HEADINGS.test(tag)) return h("h3", children);
  const element = h(TAGS.has(tag) ? tag : "span", { start }, children);
  return tag === "table" ? h(".scrolls", element) : element;
}

const hint = (text) => text.slice(0, HINT).replace(/\s+/g, " ");

function toolFold(label, part) {
  const summary = [
    h("span.muted", label),
    part.name && h("strong", part.name),
    part.is_error && badge("error", "bad"),
    h("code.one-line.muted", hint(part.content.map((inner) => inner.text ?? "").join(" "))),
  ];
  return fold(summary, () => h(".stack.tight", toolContent(part.content), h("code.muted", part.id)));
}

/** An edit's old and new texts are two fields, which show as one difference. */
function toolContent(parts) {
  const byName = new Map(parts.map((part) => [part.name, part]));
  const replacement = ({ name = "" }) => OLD_TEXT.test(name) && byName.get(name.replace(OLD_TEXT, "new"));
  const replacements = new Set(parts.map(replacement));
  return parts.map((part) => {
    if (part.type !== "field") return partView(part);
    if (replacements.has(part)) return null;
    const later = replacement(part);
    if (later) return fieldView(`${part.name} → ${later.name}`, diffView(part.text, later.text, { whole: true }));
    return fieldView(part.name, part.text.startsWith("*** Begin Patch") ? patchView(part.text) : h("pre", part.text));
  });
}

const fieldView = (name, value) => h(".field", name && h("code.muted", name), value);
