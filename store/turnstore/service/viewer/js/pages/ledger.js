// A branch's requests, and what each did with the provider's cache.

import { h } from "../dom.js";
import { UNKNOWN, counted, money, number, totalInput, waste } from "../format.js";
import { breakTone, causeOf, requestChart } from "../parts/request-chart.js";
import { totalsView } from "../parts/totals.js";
import { badge, choices, empty, paging, table } from "../parts/widgets.js";
import { integer, link } from "../routes.js";

const PAGE = 50;
const TONES = { hit: "good", "partial miss": "warn", expired: "warn", "avoidable miss": "bad" };
const FILTERS = [
  [undefined, "All"],
  ["breaks", "Breaks"],
  ["waste", "Waste"],
];

export async function ledgerView(api, { id: branch }, params) {
  const forks = Boolean(params.forks);
  const cursor = integer(params.cursor);
  const only = FILTERS.find(([name]) => name === params.only)?.[0];
  const ledger = await api.ledger(branch, { forks, only, cursor, limit: PAGE });
  const { entries, totals, matching } = ledger;
  const address = (changes) => link("requests", { branch, forks: forks && 1, only, ...changes });
  const first = (ledger.cursor ?? 0) + 1;
  const range = `Requests ${number(first)} to ${number(first + entries.length - 1)} of ${number(matching)}`;
  const controls = h(
    ".row.apart",
    choices("Scope", [[false, "This branch"], [true, "Whole conversation"]], forks, (wanted) => address({ forks: wanted && 1 })),
    choices("Filter", FILTERS, only, (wanted) => address({ only: wanted })),
    h("span.push.small.muted", entries.length > 0 && entries.length < matching && range),
    paging(cursor, ledger.cursor, (at) => address({ cursor: at })),
  );
  const none = totals.requests
    ? empty("No request matches", only === "waste" ? "None wasted anything." : "Each extends the one before.")
    : empty("No requests", "Messages that were imported, appended or inherited bring none.");
  const rows = entries.length
    ? [requestChart(entries, (entry) => addressOf(entry, branch)), table(columns(branch, forks, totals.cost !== null), entries)]
    : h(".card", none);
  const notes = ledger.notes.map((note) => h("p.small.muted", note));
  return { element: h(".stack", controls, totals.requests > 0 && totalsView(totals), rows, notes) };
}

const addressOf = (entry, branch) => link("request", { id: entry.request, else: entry.branch !== branch && branch });

function columns(branch, forks, priced) {
  const tokens = (count) => (entry) => (entry.usage ? number(count(entry.usage)) : UNKNOWN);
  const name = (entry) => h("a.one-line", { href: addressOf(entry, branch), "data-step": entry.request }, forks ? entry.request : `@${entry.point}`);
  return [
    ["Request", null, name],
    ["Agent", "optional", (entry) => h("span.one-line", { title: entry.model }, entry.agent)],
    ["Cache", "wide", (entry) => outcome(entry, branch)],
    ["Cached", "number", tokens((usage) => usage.cache_read)],
    ["Fresh", "number", tokens((usage) => totalInput(usage) - usage.cache_read)],
    ["Output", ["number", "optional"], tokens((usage) => usage.output)],
    priced && ["Cost", "number", (entry) => money(entry.cost)],
    ["Wasted", "number", (entry) => entry.wasted_tokens > 0 && h("strong.waste", { title: counted(entry.wasted_tokens, "token") }, waste(entry))],
  ].filter(Boolean);
}

function outcome({ status, reason, broke, request, estimated }, branch) {
  const cause = broke && [
    badge(`break: ${causeOf(broke)}`, breakTone(broke)),
    h("a.small", { href: link("compare", { branch, earlier: broke.request, later: request }) }, "Compare"),
  ];
  const badges = h(".row", { title: reason }, badge(status, TONES[status]), estimated && badge("estimated"), cause);
  return [badges, !broke && status !== "hit" && h("p.small.muted", reason)];
}
