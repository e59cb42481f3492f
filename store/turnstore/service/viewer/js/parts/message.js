// One message, of a transcript or of a request.

import { fill, h } from "../dom.js";
import { bytes, capital, number } from "../format.js";
import { action, badge, fold } from "./widgets.js";

export const CLIP = 4_000; // characters of each text that come with a page
const LONG_CLIP = 200_000;

const NOTICES = {
  boundary: ["Fork boundary", "accent", () => "Added after the inherited history."],
  summary: ["Compaction", "warn", (message) => `Stands in for the history through point ${number(message.through)}.`],
  notice: ["Notice", "plain", () => "Said by no person, tool or model."],
  partial: ["Partial reply", "warn", () => "The response was cut short or came late."],
  orphan: ["Aside", "plain", () => "Stored, but in no request."],
  erased: ["Erased", "bad", () => "Its content was destroyed."],
};

/** Notes the tools' names by call id, for the wires whose results have only the id. Give it messages in order. */
export function nameResults(messages, names = new Map()) {
  for (const part of messages.flatMap((message) => message.parts)) {
    if (part.type === "tool_call") names.set(part.id, part.name);
    if (part.type === "tool_result") part.name ||= names.get(part.id);
  }
  return messages;
}

/**
 * `source.fetch(clip)` gives the same message with longer texts, and `source.download()` saves all of it.
 * `before` and `after` go in its heading.
 */
export function messageView(message, source, { before, after }) {
  const [notice, tone, explain] = NOTICES[message.erased ? "erased" : message.kind] ?? [];
  const speaker = message.role === "assistant" && message.agent;
  const body = h(".stack.tight");
  const toggle = h("button.link", { "aria-pressed": "false", onclick: showOtherForm }, "JSON");
  const header = h(
    "header.row",
    h("strong", notice ?? (speaker || capital(message.role))),
    notice && [speaker && badge(speaker), h("span", explain(message))],
    before,
    h("span.push"),
    after,
    !message.erased && toggle,
  );
  const element = h("li.message", { class: notice ? ["notice", tone] : message.role, tabindex: -1, "data-step": "" }, header);
  let raw = false;
  let long = false;

  function showOtherForm() {
    toggle.ariaPressed = raw = !raw;
    draw();
  }

  async function lengthen() {
    const open = [...body.querySelectorAll("details")].map((details) => details.open);
    message = await source.fetch(LONG_CLIP);
    long = true;
    draw();
    body.querySelectorAll("details").forEach((details, index) => (details.open = open[index] ?? false));
    element.focus({ preventScroll: true });
  }

  function draw() {
    const content = raw ? h("pre.raw", message.raw) : message.parts.map((part) => partView(part, ".prose"));
    const rest = long ? action("button.link", "Download all of it", source.download) : action("button.link", "Show more", lengthen);
    const cut = (raw ? message.raw_clipped : message.clipped) && h(".row.small.muted", "Only the start is shown.", rest);
    fill(body, content, !raw && !message.parts.length && h("p.muted", "No content"), cut);
  }

  if (!message.erased) {
    draw();
    element.append(body);
  }
  return element;
}

function partView(part, text) {
  switch (part.type) {
    case "text":
      return h(text, part.text);
    case "tool_call":
      return toolFold("Call", part, part.arguments, () => h("pre", part.arguments));
    case "tool_result": {
      const start = part.content.find((inner) => inner.type === "text")?.text ?? "";
      return toolFold("Result", part, start, () => part.content.map((inner) => partView(inner, "pre")));
    }
    case "opaque":
      return h("", badge(part.what.replaceAll("_", " ")));
    default: {
      // An attachment is described and never loaded: its URL could lead anywhere.
      const about = [part.media_type, part.size !== null && bytes(part.size), part.url].filter(Boolean).join(" · ");
      return h(".row.small.muted", badge(capital(part.type)), h("span", about));
    }
  }
}

function toolFold(label, part, text, content) {
  const summary = [
    h("span.muted", label),
    part.name && h("strong", part.name),
    part.is_error && badge("error", "bad"),
    h("code.one-line.muted", text.slice(0, 300).replace(/\s+/g, " ")),
  ];
  return fold(summary, () => h(".stack.tight", content(), h("code.muted", part.id)));
}
