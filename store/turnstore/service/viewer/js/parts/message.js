// One message, of a transcript or of a request.

import { fill, h } from "../dom.js";
import { capital, number } from "../format.js";
import { partView } from "./content.js";
import { action, badge, openFolds } from "./widgets.js";

export const CLIP = 4_000; // characters of each text that come with a page
export const LONG_CLIP = 200_000;

const NOTICES = {
  boundary: ["Fork boundary", "accent", () => "Added after the inherited history."],
  summary: ["Compaction", "warn", (message) => `Stands in for the history through point ${number(message.through)}.`],
  edit: ["Edit", "warn", (message) => `Enters the history at point ${number(message.through)}.`],
  notice: ["Notice", "plain", () => "Said by no person, tool or model."],
  partial: ["Partial reply", "warn", () => "The response was cut short or came late."],
  orphan: ["Aside", "plain", () => "Stored, but in no request."],
  context: ["Context", "accent", () => "Sent in its own turn only."],
  queued: ["Queued input", "plain", () => "A copy of it enters the history when it is delivered."],
  observed: ["Recorded copy", "plain", () => "A recorder's own copy, which is not in the history."],
  erased: ["Erased", "bad", () => "Its content was destroyed."],
};

/**
 * `source.fetch(clip)` gives the same message with longer texts, and `source.download()` saves all of it.
 * `step` tells it from the others on the page. `before` and `after` go in its heading.
 */
export function messageView(message, source, { step, before, after }) {
  const [notice, tone, explain] = NOTICES[message.erased ? "erased" : message.kind] ?? [];
  const speaker = message.role === "assistant" && message.agent;
  const body = h(".stack.tight");
  const toggle = h("button.link", { "aria-pressed": "false", onclick: showOtherForm }, "JSON");
  const header = h(
    "header.row",
    h("strong", notice ?? (speaker || capital(message.role))),
    notice && [speaker && badge(speaker), h("span", explain(message))],
    before,
    message.delivered && badge("queued during the turn"),
    message.excluded && [badge("excluded", "warn"), h("span", "Later requests leave it out.")],
    h("span.push"),
    after,
    !message.erased && toggle,
  );
  const classes = [...(notice ? ["notice", tone] : [message.role]), message.excluded && "excluded"];
  const element = h("li.message", { class: classes, tabindex: -1, "data-step": step }, header);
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
    openFolds(body, (index) => open[index]);
    element.focus({ preventScroll: true });
  }

  function draw() {
    const content = raw ? h("pre.raw", message.raw) : message.parts.map(partView);
    const rest = long ? action("button.link", "Download all of it", source.download) : action("button.link", "Show more", lengthen);
    const cut = (raw ? message.raw_clipped : message.clipped) && h(".row.small.muted", "Only part of it is shown.", rest);
    fill(body, content, !raw && !message.parts.length && h("p.muted", "No content"), cut);
  }

  if (!message.erased) {
    draw();
    element.append(body);
  }
  return element;
}
