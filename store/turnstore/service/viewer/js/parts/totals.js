// A ledger's totals, with all that they are unsure of.

import { h } from "../dom.js";
import { cachedShare, counted, money, number, waste } from "../format.js";
import { badge, facts } from "./widgets.js";

export function totalsView(totals) {
  const priced = (amount) => amount !== null && money(amount);
  const breaks = totals.accidental_breaks + totals.deliberate_breaks;
  const doubts = [
    ["estimated", totals.estimated, "tokens or prices that no provider reported."],
    ["no usage", totals.unreported, "no token counts, and so no part in these sums."],
    ["no price", totals.unpriced, "no known price, and so no part in the money."],
  ];
  const doubt = ([label, count, what]) =>
    count > 0 && h("p.small.muted", badge(label, "warn"), ` ${counted(count, "request has", "requests have")} ${what}`);
  const figures = [
    ["Requests", number(totals.requests)],
    ["Read from cache", cachedShare(totals.usage)],
    ["Accidental breaks", [number(totals.accidental_breaks), breaks > 0 && h("span.small.muted", ` of ${number(breaks)}`)]],
    ["Cost", priced(totals.cost)],
    ["Saved by caching", priced(totals.saved)],
    ["Wasted", waste(totals)],
    ["Lost to expiry", totals.lapsed_tokens > 0 && waste({ wasted: totals.lapsed, wasted_tokens: totals.lapsed_tokens })],
  ];
  return h(".totals.card.padded.stack.tight", facts(figures, "large"), doubts.map(doubt));
}
