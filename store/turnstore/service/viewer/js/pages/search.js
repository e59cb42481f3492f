// The messages that hold every word of a query.

import { h } from "../dom.js";
import { capital, number } from "../format.js";
import { badge, empty, field, form, paging, time } from "../parts/widgets.js";
import { go, link } from "../routes.js";

const PAGE = 20;

export async function searchPage(api, { q, conversation, cursor }) {
  const page = q ? await api.search({ q, conversation, cursor, limit: PAGE }) : { items: [] };
  const none = empty("No message holds all of those words", "Try fewer words.");
  const scope = h("p.muted", `In ${conversation}. `, h("a", { href: link("search", { q }) }, "Search all conversations"));
  const words = form(".fields", (values) => go("search", { ...values, conversation }), field("Words", { name: "q" }), h("button", "Search"));
  return h(
    ".page.slim.stack",
    h("h1", q ? `Results for “${q}”` : "Search"),
    conversation && scope,
    q ? h(".card", page.items.length ? h("ol", page.items.map((hit) => hitView(hit, q))) : none) : words,
    paging(cursor, page.cursor, (at) => link("search", { q, conversation, cursor: at })),
  );
}

function hitView(hit, q) {
  const speaker = (hit.role === "assistant" && hit.agent) || capital(hit.role ?? "");
  const heading = h(
    ".row.small",
    h("strong", hit.branch),
    h("span.muted", [speaker, `point ${number(hit.point)}`].filter(Boolean).join(" · ")),
    hit.damage ? badge("Damaged", "bad") : hit.kind !== "message" && badge(hit.kind),
    h("span.muted.push", time(hit.time)),
  );
  const href = link("transcript", { branch: hit.branch, at: hit.point, q });
  return h("li", h("a.hit", { href, "data-step": `${hit.branch}@${hit.point}` }, heading, h("p", hit.damage ?? highlighted(hit))));
}

function highlighted({ snippet, matches }) {
  const chars = [...snippet]; // the offsets count code points
  const edges = [0, ...matches.flat(), chars.length];
  return edges.slice(1).map((stop, index) => {
    const text = chars.slice(edges[index], stop).join("");
    return index % 2 ? h("mark", text) : text;
  });
}
