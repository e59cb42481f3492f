// What the model saw: one request, read from its own bytes, and what came of it.

import { fill, h, save } from "../dom.js";
import { bytes, cachedShare, counted, number, pointOf, totalInput } from "../format.js";
import { CLIP, LONG_CLIP, messageView } from "../parts/message.js";
import { PAGE, downloadBody, sentMessages } from "../parts/sent.js";
import { toolsView } from "../parts/tools.js";
import { action, badge, banner, facts, failure, fold, linkButton, time } from "../parts/widgets.js";
import { integer, link } from "../routes.js";

const TONES = { answered: "good", failed: "bad", cut: "warn", late: "warn" };
const OMISSIONS = 20;
const NO_REPLY = {
  failed: ["bad", "The request failed"],
  cut: ["warn", "The response was cut short"],
  late: ["warn", "The response came after its turn had ended"],
  unknown: ["plain", "No response is recorded"],
};

export async function requestView(api, { id: branch }, { id = "", message }, frame, place) {
  const page = place?.count
    ? { cursor: integer(place.first), limit: Math.max(place.count, PAGE) }
    : { cursor: integer(message) && integer(message) - 1, limit: PAGE };
  const point = pointOf(id);
  const [outline, [previous], [next]] = await Promise.all([
    api.outline(id, { ...page, clip: CLIP }).catch((error) => (error.status === 410 ? error : Promise.reject(error))),
    api.requests(branch, { cursor: point, limit: 1, reverse: true }),
    api.requests(branch, { cursor: point, limit: 1 }),
  ]);
  const step = (label, request, key) => linkButton(label, request && link("request", { branch, id: request.id }), { "data-key": key });
  const heading = h(".row", h("h2", "What the model saw"), h("code.muted", id), h("span.push"), step("Previous", previous, "["), step("Next", next, "]"));
  if (outline instanceof Error) return { element: h(".stack.reading", heading, failure(outline)) };

  const outcome = outcomeView(api, outline);
  const actions = h(
    ".row",
    action("button.primary", "Download exact bytes", () => downloadBody(api, id)),
    h("button", { onclick: () => outcome.scrollIntoView() }, "Go to the reply"),
    linkButton("Compare with previous", previous && link("compare", { branch, earlier: previous.id, later: id })),
    linkButton("Show in transcript", link("transcript", { branch, at: outline.reply?.point ?? point })),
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
    omissions(outline.payload.omitted),
    headView(api, outline),
    turnInputs(api, outline),
    h(".row", h("h2", counted(total, "message")), total > PAGE && ends),
    sentMessages(api, id, outline.items, 0, total),
    outcome,
  );
  return { element };
}

function summary({ request, size, rewound, estimated }) {
  const { usage } = request;
  return facts([
    ["Agent", request.agent],
    ["Model", request.model],
    ["Wire", request.wire],
    ["Sent", time(request.time)],
    ["Outcome", [badge(request.outcome, TONES[request.outcome]), rewound && [" ", badge("rewound", "warn")]]],
    ["Size", bytes(size)],
    ["Input tokens", usage && number(totalInput(usage))],
    ["Read from cache", usage && cachedShare(usage)],
    ["Output tokens", usage && number(usage.output)],
    ["Token counts", estimated && badge("estimated", "warn")],
  ]);
}

function omissions(omitted) {
  const lines = omitted.slice(0, OMISSIONS).map(({ point, what }) => h("p", `Point ${number(point)}: ${what}`));
  const rest = omitted.length > OMISSIONS && h("p", `And ${number(omitted.length - OMISSIONS)} more.`);
  return omitted.length > 0 && banner("warn", "Left out, or sent as a placeholder", lines, rest);
}

const section = (title, hint, content) =>
  fold([h("strong", title), h("span.one-line.muted", hint.slice(0, 300) || "None")], content, "card");

function headView(api, outline) {
  const element = h(".stack.tight");
  const { id } = outline.request;

  async function lengthen() {
    const open = [...element.children].map((child) => child.open);
    draw(await api.head(id, LONG_CLIP), action("button.link", "Download all of it", () => downloadBody(api, id)));
    [...element.children].forEach((child, index) => (child.open = open[index]));
  }

  function draw({ system, tools, settings, payload, clipped }, rest) {
    const address = [`POST ${payload.path}`, ...Object.entries(payload.headers).map((header) => header.join(": "))];
    fill(
      element,
      section("System prompt", system, () => h(".prose", system || "None")),
      section(tools.length ? counted(tools.length, "tool") : "Tools", tools.map((tool) => tool.name).join(", "), () => toolsView(tools)),
      section("Settings", address[0], () => h("pre", `${address.join("\n")}\n\n${settings}`)),
      clipped && h(".row.small.muted", "Some of this is shown only from its start.", rest),
    );
  }

  draw(outline, action("button.link", "Show more", lengthen));
  return element;
}

/** A message of the log, as opposed to one that is read from the request's bytes. */
function storedMessage(api, { id }, message, pick) {
  const source = {
    fetch: async (clip) => pick(await api.head(id, clip)),
    download: async () => save(await api.wholeMessage(message.branch, message.point), `${message.branch}@${message.point}.json`),
  };
  return messageView(message, source, { before: time(message.time) });
}

/** The bytes do not tell these from the rest of the history. */
function turnInputs(api, { request, turn_inputs }) {
  const views = () => turn_inputs.map((message, index) => storedMessage(api, request, message, (again) => again.turn_inputs[index]));
  const hint = turn_inputs.flatMap((message) => message.parts.map((part) => part.text ?? "")).join(" ");
  return turn_inputs.length > 0 && section("Context and queued input of this turn", hint, () => h("ol.messages", views()));
}

function outcomeView(api, { request, reply, response }) {
  const [tone, title] = NO_REPLY[request.outcome] ?? [];
  return h(
    "section.outcome.stack.tight",
    h("h2", "The reply"),
    title && banner(tone, title, request.error && h("pre", request.error)),
    reply && h("ol.messages", storedMessage(api, request, reply, (again) => again.reply)),
    response && section("The response as it was stored", response, () => h("pre", response)),
  );
}
