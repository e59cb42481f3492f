// What the model saw: one request, read from its own bytes.

import { h } from "../dom.js";
import { bytes, cachedShare, counted, number, pointOf, totalInput } from "../format.js";
import { CLIP } from "../parts/message.js";
import { PAGE, downloadBody, sentMessages } from "../parts/sent.js";
import { action, badge, banner, facts, failure, fold, linkButton, time } from "../parts/widgets.js";
import { integer, link } from "../routes.js";

const TONES = { answered: "good", failed: "bad", cut: "warn", late: "warn" };
const OMISSIONS = 20;

export async function requestView(api, { id: branch }, { id = "", message }) {
  const cursor = integer(message) && integer(message) - 1;
  const point = integer(String(pointOf(id))) ?? 0;
  const [outline, [previous], [next]] = await Promise.all([
    api.outline(id, { cursor, limit: PAGE, clip: CLIP }).catch((error) => (error.status === 410 ? error : Promise.reject(error))),
    api.requests(branch, { cursor: point, limit: 1, reverse: true }),
    api.requests(branch, { cursor: point, limit: 1 }),
  ]);
  const step = (label, request, key) => linkButton(label, request && link("request", { branch, id: request.id }), { "data-key": key });
  const heading = h(".row", h("h2", "What the model saw"), h("code.muted", id), h("span.push"), step("Previous", previous, "["), step("Next", next, "]"));
  if (outline instanceof Error) return { element: h(".stack.reading", heading, failure(outline)) };

  const actions = h(
    ".row",
    action("button.primary", "Download exact bytes", () => downloadBody(api, id)),
    linkButton("Compare with previous", previous && link("compare", { branch, earlier: previous.id, later: id })),
    linkButton("Show in transcript", link("transcript", { branch, at: point })),
  );
  const total = outline.fingerprints.length;
  const ends = [
    h("a.small.push", { href: link("request", { branch, id, message: 1 }) }, "First"),
    h("a.small", { href: link("request", { branch, id }) }, "Last"),
  ];
  const element = h(
    ".stack.reading",
    heading,
    h(".card.padded.stack", summary(outline), h("code.muted", `SHA-256 ${outline.sha256}`), actions),
    outline.request.error && banner("bad", "The request failed", h("pre", outline.request.error.slice(0, CLIP))),
    omissions(outline.payload.omitted),
    head(outline),
    h(".row", h("h2", counted(total, "message")), total > PAGE && ends),
    sentMessages(api, id, outline.items, 0, total),
  );
  return { element };
}

function summary({ request, size }) {
  const { usage } = request;
  return facts([
    ["Agent", request.agent],
    ["Model", request.model],
    ["Wire", request.wire],
    ["Sent", time(request.time)],
    ["Outcome", badge(request.outcome, TONES[request.outcome])],
    ["Size", bytes(size)],
    ["Input tokens", usage && number(totalInput(usage))],
    ["Read from cache", usage && cachedShare(usage)],
    ["Output tokens", usage && number(usage.output)],
  ]);
}

function omissions(omitted) {
  const lines = omitted.slice(0, OMISSIONS).map(({ point, what }) => h("p", `Point ${number(point)}: ${what}`));
  const rest = omitted.length > OMISSIONS && h("p", `And ${number(omitted.length - OMISSIONS)} more.`);
  return omitted.length > 0 && banner("warn", "Left out, or sent as a placeholder", lines, rest);
}

function head({ system, tools, tool_definitions, settings, payload, clipped }) {
  const section = (title, hint, content) =>
    fold([h("strong", title), h("span.one-line.muted", hint.slice(0, 300) || "None")], content, "card");
  const address = [`POST ${payload.path}`, ...Object.entries(payload.headers).map((header) => header.join(": "))];
  return h(
    ".stack.tight",
    section("System prompt", system, () => h(".prose", system || "None")),
    section("Tools", tools.join(", "), () => h("pre", tool_definitions)),
    section("Settings", address[0], () => h("pre", `${address.join("\n")}\n\n${settings}`)),
    clipped && h("p.small.muted", "Some of this is shown only from its start. The download has all of it."),
  );
}
