// The ledger of the whole store: what the cache did each day, and the findings that say why.

import { h } from "../dom.js";
import { cachedShare, capital, compact, counted, money, moment, number, totalInput, waste } from "../format.js";
import { columnChart } from "../parts/chart.js";
import { diffView } from "../parts/diff.js";
import { totalsView } from "../parts/totals.js";
import { badge, choices, empty, failure, field, form, linkButton, table } from "../parts/widgets.js";
import { stayInPlace } from "../place.js";
import { go, link } from "../routes.js";

const DAY = 86_400_000; // milliseconds
const CHARTED = 92; // the latest days
const LISTED = 100; // groups, and findings
const GROUPINGS = ["day", "owner", "agent", "model", "cause"];
const shortDate = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export async function overviewPage(api, { since, until, owner, by = "day" }) {
  const filters = { since, until, owner };
  const controls = form(
    ".fields",
    (values) => go("overview", { ...values, owner: values.owner.trim(), by }),
    field("From (UTC)", { name: "since", type: "date", value: since }),
    field("Through (UTC)", { name: "until", type: "date", value: until }),
    field("Owner", { name: "owner", value: owner }),
    h("button", "Filter"),
    Object.values(filters).some(Boolean) && h("a.button.quiet", { href: link("overview") }, "Clear"),
  );
  const content = await report(api, filters, by).catch((error) => (error.status === 422 ? failure(error) : Promise.reject(error)));
  return h(".page.stack", h("h1", "Overview"), controls, content);
}

async function report(api, filters, by) {
  const query = { owner: filters.owner, since: dayStart(filters.since, 0), until: dayStart(filters.until, 1) };
  const daily = await api.overview({ ...query, by: "day" });
  const { totals, findings, labels, notes } = daily;
  if (!totals.requests) return h(".card", empty("No requests", "Messages that were imported or appended bring none."));
  const { groups } = by === "day" ? daily : await api.overview({ ...query, by });
  const address = (changes) => link("overview", { ...filters, by, ...changes });
  const groupings = [...new Set([...GROUPINGS, ...labels])].map((name) => [name, capital(name)]);
  const grouping = choices("Group by", groupings, by, (name) => address({ by: name }));
  grouping.addEventListener("click", stayInPlace);
  return [
    totalsView(totals),
    charts(daily, (day) => address({ since: day, until: day })),
    h("section.stack.tight", h("h2", "Findings"), findingsView(findings)),
    h(
      "section.stack.tight",
      h(".row", h("h2", "Requests by"), grouping),
      groupsView(by === "day" ? groups.toReversed() : groups, by, address),
    ),
    notes.map((note) => h("p.small.muted", note)),
  ];
}

/** When a date starts in UTC, which the ledger's days follow, or a day so many later. The service words any error. */
const dayStart = (date, later) => date && (new Date(Date.parse(date) + later * DAY).toJSON() ?? date);
const dayOf = (time) => new Date(time).toISOString().slice(0, 10);

function charts({ groups, totals, findings }, addressOf) {
  const byDay = new Map(groups.map((group) => [group.name, group.totals]));
  const [first, last] = [groups[0], groups.at(-1)].map((group) => Date.parse(group.name));
  const count = Math.min((last - first) / DAY + 1, CHARTED);
  const days = Array.from({ length: count }, (_, index) => dayOf(last - (count - 1 - index) * DAY));
  const began = (day) => findings.flatMap((finding, index) => (dayOf(finding.began) === day ? [`#${index + 1}`] : []));
  const columns = (valuesOf, pinned) =>
    days.map((day) => ({
      values: byDay.has(day) ? valuesOf(byDay.get(day)) : [],
      tick: shortDate.format(new Date(day)),
      pin: pinned && began(day).length > 0 && { tone: "bad", text: began(day).slice(0, 2).join(" ") },
      href: addressOf(day),
      lines: [day, ...described(byDay.get(day))],
    }));
  const titled = (title) => `${title} by day${totals.estimated ? ", with estimates" : ""}`;
  const hitRate = columnChart({
    title: titled("Hit rate"),
    series: [["cache_read", "Read from cache"]],
    pins: [["bad", "A finding began"]],
    columns: columns((day) => [day.hit_rate], true),
    format: (share) => `${100 * share}%`,
    top: 1,
    labels: 8,
  });
  const priced = totals.cost !== null;
  const split = (all, wasted) => [Math.max(all - wasted, 0), wasted];
  const cost = columnChart({
    title: titled(priced ? "Cost" : "Input tokens"),
    series: [["input", "Not wasted"], ["wasted", "Wasted"]],
    columns: columns((day) => (priced ? split(day.cost ?? 0, day.wasted ?? 0) : split(totalInput(day.usage), day.wasted_tokens))),
    format: priced ? (dollars) => `$${dollars < 1000 ? Number(dollars.toPrecision(3)) : compact(dollars)}` : compact,
    labels: 8,
  });
  return h(".sides", hitRate, cost);
}

function described(totals) {
  if (!totals) return ["No requests"];
  const cost = totals.cost !== null && `Cost: ${money(totals.cost)}`;
  return [counted(totals.requests, "request"), `Read from cache: ${cachedShare(totals.usage)}`, cost, `Wasted: ${waste(totals)}`];
}

const rest = (all) => all.length > LISTED && h("p.small.muted", `And ${number(all.length - LISTED)} more.`);

function findingsView(findings) {
  if (!findings.length) return h(".card", empty("No findings", "No request wasted the cache in a way that the ledger can see."));
  return [h("ol.stack.tight", findings.slice(0, LISTED).map(findingView)), rest(findings)];
}

function findingView(finding, index) {
  const { example, compared_with, earlier, later, longer_life } = finding;
  const [label, href] = compared_with
    ? ["See what changed", link("compare", { earlier: compared_with, later: example })]
    : ["See an example", link("request", { id: example })];
  const labels = Object.entries(finding.labels).map(([name, value]) => badge(`${name} ${value}`, "accent"));
  const longer = longer_life > 0 ? `would have saved ${money(longer_life)}` : `would have cost ${money(-longer_life)} more`;
  return h(
    "li.finding.card.padded.stack.tight",
    h(".row", h("span.muted", `#${index + 1}`), h("h3", finding.title), h("strong.waste.push", waste(finding))),
    h(
      ".row.small.muted",
      `${counted(finding.requests, "request")}${finding.agent ? ` of the agent “${finding.agent}”` : ""}, from ${moment(finding.began)} to ${moment(finding.last)}.`,
      labels.length > 0 && h("span", "It began under"),
      labels,
    ),
    earlier !== later && diffView(earlier, later),
    h(
      ".row",
      h("p", finding.remedy, longer_life !== null && ` Here it ${longer}.`),
      example && linkButton(label, href, { class: "push", "data-step": `${finding.pattern} ${example}` }),
    ),
  );
}

function groupsView(groups, by, address) {
  const narrowed = { day: (name) => ({ since: name, until: name }), owner: (name) => ({ owner: name }) };
  const nameOf = ({ name }) => {
    if (name === null) return h("span.muted", "None");
    return Object.hasOwn(narrowed, by) ? h("a.one-line", { href: address(narrowed[by](name)) }, name) : h("span.one-line", name);
  };
  const columns = [
    [capital(by), "wide", nameOf],
    ["Requests", ["number", "optional"], ({ totals }) => number(totals.requests)],
    ["Cached", "number", ({ totals }) => cachedShare(totals.usage)],
    ["Cost", "number", ({ totals }) => money(totals.cost)],
    ["Wasted", "number", ({ totals }) => totals.wasted_tokens > 0 && h("strong.waste", waste(totals))],
  ];
  return [table(columns, groups.slice(0, LISTED)), rest(groups)];
}
