// The difference between two requests. The verdict is the service's; the rest shows where they differ.

import { sharedEnds } from "../align.js";
import { h } from "../dom.js";
import { bytes, counted, number } from "../format.js";
import { diffView } from "../parts/diff.js";
import { CLIP } from "../parts/message.js";
import { sentMessages } from "../parts/sent.js";
import { toolChanges } from "../parts/tools.js";
import { banner, empty, failure, field, form } from "../parts/widgets.js";
import { go, link } from "../routes.js";

const OFFERED = 100; // of the branch's latest requests
const HEAD_CLIP = 50_000;
const FIRST = 6; // differing messages shown at first, on each side
const CAUSES = { system: "The system prompt", tools: "The tools", model: "The model", wire: "The wire" };

export async function compareView(api, { id: branch }, params) {
  const recent = await api.requests(branch, { limit: OFFERED, reverse: true });
  const { earlier = recent[1]?.id, later = recent[0]?.id } = params;
  const choice = form(
    ".fields",
    (values) => go("compare", { branch, earlier: values.earlier.trim(), later: values.later.trim() }),
    field("Earlier request", { name: "earlier", value: earlier, list: "requests", required: "", placeholder: "BRANCH@POINT" }),
    field("Later request", { name: "later", value: later, list: "requests", required: "", placeholder: "BRANCH@POINT" }),
    h("datalist", { id: "requests" }, recent.map((request) => h("option", { value: request.id }, request.agent))),
    h("button", "Compare"),
  );
  const content =
    earlier && later
      ? await comparison(api, branch, earlier, later).catch((error) => (error.lasting ? failure(error) : Promise.reject(error)))
      : h(".card", empty("Choose two requests", "They may be of any branches."));
  return { element: h(".stack", choice, content) };
}

async function comparison(api, branch, ...ids) {
  const [result, earlier, later] = await Promise.all([api.diff(...ids), ...ids.map((id) => api.head(id, HEAD_CLIP))]);
  const section = (title, content, ...rest) => content && h("section.stack.tight", h("h2", title), content, rest);
  const difference = (name) => earlier[name] !== later[name] && diffView(earlier[name], later[name]);
  const [start, end] = sharedEnds(earlier.fingerprints, later.fingerprints);
  const sides = await Promise.all(Object.entries({ earlier, later }).map(([name, one]) => side(api, branch, one, name, start, end)));
  const shared = [start > 0 && `first ${number(start)}`, end > 0 && `last ${number(end)}`].filter(Boolean);
  const rewritten = [earlier, later].every((one) => start + end < one.fingerprints.length);
  return [
    verdict(result),
    section("System prompt", difference("system")),
    section("Tools", toolChanges(earlier.tools, later.tools)),
    section("Settings", difference("settings")),
    section(`Message ${number(start + 1)}`, rewritten && (await messageDifference(api, ids, start))),
    section("First differing bytes", !result.extends && diffView(result.earlier, result.later)),
    (earlier.clipped || later.clipped) && h("p.small.muted", "A head this long is shown only from its start. The verdict covers all of it."),
    section("Messages", h("p.muted", shared.length ? `Both have the same ${shared.join(" and ")}.` : "They start and end differently."), h(".sides", sides)),
  ];
}

function verdict(result) {
  const messages = result.shared_messages ? `, with ${counted(result.shared_messages, "message")}` : "";
  const shared = `Their common prefix is ${bytes(result.shared_bytes)}${messages}.`;
  if (result.extends) return banner("good", "The later request extends the earlier", h("p", shared));
  const what = result.cause === "message" ? "A message" : (CAUSES[result.cause] ?? `The setting ${result.cause}`);
  const cause = result.cause === "shorter" ? "It is shorter." : `${what} changed.`;
  return banner("warn", "The later request does not extend the earlier", h("p", `${cause} ${shared}`));
}

async function messageDifference(api, ids, index) {
  const pages = await Promise.all(ids.map((id) => api.outline(id, { cursor: index, limit: 1, clip: HEAD_CLIP })));
  const [earlier, later] = pages.map((page) => page.items[0].raw);
  return earlier !== later && diffView(earlier, later);
}

/** The messages of one request that lie between those that both start and end with. */
async function side(api, branch, { request: { id }, fingerprints }, name, start, end) {
  const stop = fingerprints.length - end;
  const limit = Math.min(stop - start, FIRST);
  if (!limit) return null;
  const { items } = await api.outline(id, { cursor: start, limit, clip: CLIP });
  return h(
    ".stack.tight",
    { class: name },
    h(".row", h("h3", `${counted(stop - start, "message")} in the ${name}`), h("a.small", { href: link("request", { id, else: branch }) }, id)),
    sentMessages(api, id, items, start, stop),
  );
}
