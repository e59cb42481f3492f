// The conversations, latest activity first.

import { Failure } from "../api.js";
import { h } from "../dom.js";
import { cachedShare, number } from "../format.js";
import { badge, empty, failure, field, form, paging, table, time } from "../parts/widgets.js";
import { go, link } from "../routes.js";

const PAGE = 50;
const AGENTS = 3; // named in a row
const FILTERS = [
  ["named", "Id or title", { type: "search" }],
  ["owner", "Owner"],
  ["agent", "Agent"],
  ["model", "Model"],
  ["metadata", "Metadata", { placeholder: "key=value" }],
  ["since", "Active from", { type: "date" }],
  ["until", "Active through", { type: "date" }],
];

const COLUMNS = [
  ["Conversation", "wide", nameOf],
  ["Owner", "optional", (item) => h("span.one-line", item.owner)],
  ["Agents", "optional", agentsOf],
  ["Branches", ["number", "optional"], (item) => number(item.branches)],
  ["Messages", ["number", "optional"], (item) => number(item.messages)],
  ["Cached", ["number", "optional"], (item) => cachedShare(item.usage)],
  ["Updated", ["number", "muted"], (item) => item.messages + item.branches > 0 && time(item.updated)],
];

export async function listPage(api, params) {
  const filters = Object.fromEntries(FILTERS.map(([name]) => [name, params[name]]));
  const filtered = Object.values(filters).some(Boolean);
  const controls = form(
    ".fields",
    (values) => go("", values),
    FILTERS.map(([name, label, attributes]) => field(label, { name, value: filters[name], ...attributes })),
    h("button", "Filter"),
    filtered && h("a.button.quiet", { href: link("") }, "Clear"),
  );
  const found = await results(api, filters, params.cursor, filtered).catch((error) => {
    if (error.status !== 422) throw error;
    return failure(error); // beside the filter that it is about
  });
  return h(".page.stack", h("h1", "Conversations"), controls, found);
}

async function results(api, filters, cursor, filtered) {
  const page = await pageOf(api, filters, cursor);
  const none = filtered
    ? empty("No conversation matches", "An owner, agent, model or metadata must match whole, letter case included.")
    : empty("No conversations yet", "Write one with the library, or run ", h("code", "turnstore import"), ".");
  return [
    page.items.length ? table(COLUMNS, page.items) : h(".card", none),
    paging(cursor, page.cursor, (at) => link("", { ...filters, cursor: at })),
  ];
}

/** A space around a name is most often left over from pasting it, but a stored name may have one too. */
async function pageOf(api, { metadata, since, until, ...names }, cursor) {
  const query = { metadata: metadataOf(metadata), active_since: midnight(since, 0), active_until: midnight(until, 1), cursor, limit: PAGE };
  const trimmed = Object.fromEntries(Object.entries(names).map(([name, value]) => [name, value?.trim()]));
  const page = await api.conversations({ ...trimmed, ...query });
  const spaced = Object.keys(names).some((name) => names[name] !== trimmed[name]);
  return spaced && !page.items.length ? api.conversations({ ...names, ...query }) : page;
}

/** `key=value` matches a text. A JSON object matches other types, and several keys. */
function metadataOf(text = "") {
  if (!text.trim() || text.trim().startsWith("{")) return text.trim();
  const [, key, value] = text.match(/^([^=]+)=(.*)$/) ?? [];
  if (key) return JSON.stringify({ [key.trim()]: value.trim() });
  throw new Failure(422, { cause: "The metadata filter has no value.", remedy: 'Write plan=pro, or JSON such as {"seats": 5}.' });
}

/** When a date starts in the reader's time zone, or a day so many later. */
function midnight(date, later) {
  if (!date) return undefined;
  const start = new Date(`${date}T00:00`);
  start.setDate(start.getDate() + later);
  return start.toJSON() ?? date; // the service words the error
}

function nameOf(item) {
  const latest = item.latest_branch !== item.id && item.latest_branch;
  const href = link("transcript", { branch: item.id, else: latest });
  return [
    h("a.title.one-line", { href, "data-step": item.id }, (item.title || item.id).slice(0, 300)),
    item.title && h("span.one-line.muted.small", item.id),
    item.damage && h("", badge("Damaged", "bad"), " ", h("span.small", item.damage)),
  ];
}

function agentsOf({ agents, models }) {
  const rest = agents.length > AGENTS && badge(`+${agents.length - AGENTS}`);
  return h("span", { title: models.join(", ") }, agents.slice(0, AGENTS).map((agent) => [badge(agent), " "]), rest);
}
