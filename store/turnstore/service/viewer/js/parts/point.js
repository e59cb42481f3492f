// Says what lies at a point that a link names, where the transcript has no message there.

import { h } from "../dom.js";
import { number } from "../format.js";
import { link } from "../routes.js";
import { banner } from "./widgets.js";

const OUTCOMES = {
  failed: "It failed, so it has no reply.",
  cut: "Its response was cut short.",
  late: "Its response came after its turn had ended.",
  unknown: "No response to it is recorded.",
};

/** `found` is the service's account of the point. This gives nothing for a point that needs no words. */
export function pointNotice(branch, { point, head, topic, rewind, message, request }) {
  const at = `Point ${number(point)}`;
  const undone = rewind && `At point ${number(rewind.point)} the branch went back to point ${number(rewind.to)}.`;
  const sent = request && h("a", { href: link("request", { branch, id: request.id }) }, "What the model saw");
  const notice = (title, ...sentences) =>
    h("li.point-notice", { role: "note" }, banner("warn", title, h("p", sentences.filter(Boolean).join(" "), " ", sent)));
  if (!topic) return notice(`There is no point ${number(point)}`, `This branch ends at point ${number(head)}.`);
  if (message && rewind) return notice("This message was rewound", undone, "It is in the log, but no longer in the transcript.");
  if (request) return notice(`${at} is a request`, OUTCOMES[request.outcome], undone);
  if (message) return notice("This message is not part of the transcript");
  if (["created", "forked"].includes(topic)) return null;
  return notice(`${at} is not a message`, `It is an event of the topic “${topic}”.`, undone);
}
