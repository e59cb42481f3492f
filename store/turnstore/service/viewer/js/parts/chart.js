// A column for each request: the input that was read from the cache, written to it, and neither.

import { h, visible } from "../dom.js";
import { compact, money, number, totalInput } from "../format.js";

const SERIES = [
  ["cache_read", "Read from cache"],
  ["cache_write", "Fresh, written to cache"],
  ["input", "Fresh"],
];
const DELIBERATE = ["agent_swap", "compaction", "rewind", "exclusion", "redaction"];
const LABELS = 12; // how many fit across the chart

export const breakTone = (broke) => (broke.deliberate ? "plain" : "bad");

export function causeOf(broke) {
  if (DELIBERATE.includes(broke.cause)) return broke.cause.replace("_", " ");
  return `${broke.cause === "message" && broke.point ? `message at ${number(broke.point)}` : broke.cause} changed`;
}

/** `entries` are the ledger's, oldest first. The table beside the chart says the same to a keyboard or screen reader. */
export function chart(entries, addressOf) {
  const step = roundUp(Math.max(4, ...entries.map((entry) => totalInput(entry.usage))) / 4);
  const share = (tokens) => `${(100 * tokens) / (4 * step)}%`;
  const levels = [0, 1, 2, 3, 4].map((n) => h(".level", { style: { bottom: share(n * step) } }, h("span", compact(n * step))));
  const spacing = Math.ceil(entries.length / LABELS);
  let labelled = -Infinity;
  const columns = entries.map((entry, index) => {
    const hasRoom = entry.broke && index - labelled >= spacing;
    if (hasRoom) labelled = index;
    return h(
      "a.column",
      { href: addressOf(entry), tabindex: -1, title: visible(described(entry)) },
      entry.usage && SERIES.map(([name]) => h("i", { class: name, style: { height: share(entry.usage[name]) } })),
      entry.broke && h("span.pin", { class: breakTone(entry.broke) }, hasRoom && h("span", causeOf(entry.broke))),
      index % spacing === 0 && h("span.tick", `@${entry.point}`),
    );
  });
  const legend = h(
    ".row.legend.push",
    SERIES.map(([name, label]) => h("span.key", { class: name }, label)),
    h("span.key.break.plain", "Deliberate break"),
    h("span.key.break.bad", "Accidental break"),
  );
  return h(
    "figure.chart.card.padded",
    h("figcaption.row", h("h2", "Input tokens"), legend),
    h(".plot", { "aria-hidden": "true" }, levels, h(".columns", columns)),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(unit * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * unit >= value));
}

function described(entry) {
  return [
    `${entry.request} (${entry.agent}): ${entry.status}`,
    ...(entry.usage ? SERIES.map(([name, label]) => `${label}: ${number(entry.usage[name])}`) : []),
    ...(entry.cost === null ? [] : [`Cost: ${money(entry.cost)}`]),
    ...(entry.broke ? [`Break: ${causeOf(entry.broke)}`] : []),
  ].join("\n");
}
