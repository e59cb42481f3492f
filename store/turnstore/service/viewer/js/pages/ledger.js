// A branch's requests, and what each did with the provider's cache.

import { h } from "../dom.js";
import { UNKNOWN, cachedShare, counted, money, number, totalInput } from "../format.js";
import { breakTone, causeOf, chart } from "../parts/chart.js";
import { badge, empty, facts, linkButton, paging, table } from "../parts/widgets.js";
import { integer, link } from "../routes.js";

const PAGE = 50;
const TONES = { hit: "good", "partial miss": "warn", expired: "warn", "avoidable miss": "bad" };

export async function ledgerView(api, { id: branch }, params) {
  const forks = Boolean(params.forks);
  const cursor = integer(params.cursor);
  const ledger = await api.ledger(branch, { forks, cursor, limit: PAGE });
  const { entries, totals } = ledger;
  const scope = (label, wanted) =>
    linkButton(label, link("requests", { branch, forks: wanted && 1 }), { "aria-current": wanted === forks && "true" });
  const first = (ledger.cursor ?? 0) + 1;
  const range = `Requests ${number(first)} to ${number(first + entries.length - 1)} of ${number(totals.requests)}`;
  const controls = h(
    ".row",
    scope("This branch", false),
    scope("Whole conversation", true),
    h("span.push.small.muted", entries.length > 0 && entries.length < totals.requests && range),
    paging(cursor, ledger.cursor, (at) => link("requests", { branch, forks: forks && 1, cursor: at })),
  );
  const content = entries.length
    ? [summary(totals), chart(entries, (entry) => addressOf(entry, branch)), table(columns(branch, forks, totals.cost !== null), entries)]
    : h(".card", empty("No requests", "Messages that were imported, appended or inherited bring none."));
  return { element: h(".stack", controls, content, ledger.notes.map((note) => h("p.small.muted", note))) };
}

const addressOf = (entry, branch) => link("request", { id: entry.request, else: entry.branch !== branch && branch });

function summary(totals) {
  const priced = (amount) => amount !== null && money(amount);
  const breaks = totals.accidental_breaks + totals.deliberate_breaks;
  return facts(
    [
      ["Requests", number(totals.requests)],
      ["Read from cache", cachedShare(totals.usage)],
      ["Accidental breaks", [number(totals.accidental_breaks), breaks > 0 && h("span.small.muted", ` of ${number(breaks)}`)]],
      [totals.unpriced ? `Cost, less ${counted(totals.unpriced, "request")}` : "Cost", priced(totals.cost)],
      ["Saved by caching", priced(totals.saved)],
      ["Wasted", priced(totals.wasted) || counted(totals.wasted_tokens, "token")],
    ],
    ["large", "card", "padded"],
  );
}

function columns(branch, forks, priced) {
  const tokens = (count) => (entry) => (entry.usage ? number(count(entry.usage)) : UNKNOWN);
  const name = (entry) => h("a.one-line", { href: addressOf(entry, branch), "data-step": "" }, forks ? entry.request : `@${entry.point}`);
  return [
    ["Request", null, name],
    ["Agent", "optional", (entry) => h("span.one-line", { title: entry.model }, entry.agent)],
    ["Cache", "wide", (entry) => outcome(entry, branch)],
    ["Cached", "number", tokens((usage) => usage.cache_read)],
    ["Fresh", "number", tokens((usage) => totalInput(usage) - usage.cache_read)],
    ["Output", ["number", "optional"], tokens((usage) => usage.output)],
    priced && ["Cost", "number", (entry) => money(entry.cost)],
  ].filter(Boolean);
}

function outcome({ status, reason, broke, request }, branch) {
  const cause = broke && [
    badge(`break: ${causeOf(broke)}`, breakTone(broke)),
    h("a.small", { href: link("compare", { branch, earlier: broke.request, later: request }) }, "Compare"),
  ];
  return [h(".row", { title: reason }, badge(status, TONES[status]), cause), !broke && status !== "hit" && h("p.small.muted", reason)];
}
