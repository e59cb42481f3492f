// What stays around every view of a branch: its tree, its heading and the tabs.

import { fill, h } from "../dom.js";
import { branchOf, number } from "../format.js";
import { Tree } from "../parts/tree.js";
import { badge, failure, loading } from "../parts/widgets.js";
import { link, reload, rename } from "../routes.js";
import { compareView } from "./compare.js";
import { ledgerView } from "./ledger.js";
import { requestView } from "./request.js";
import { transcriptView } from "./transcript.js";
import { Verification } from "./verification.js";

/** A view is given `(api, branch, params, frame)`, and gives `{element, shown}`. `shown` runs once it is on screen. */
export const VIEWS = new Map([
  ["transcript", { title: "Transcript", view: transcriptView }],
  ["requests", { title: "Requests", view: ledgerView }],
  ["compare", { title: "Compare", view: compareView }],
  ["verification", { title: "Verification", view: (api, branch, params, frame) => frame.verification.view() }],
  ["request", { title: "What the model saw", view: requestView, under: "requests" }],
]);

const TONES = { running: "accent", suspended: "warn", abandoned: "warn", damaged: "bad" };
const METADATA = 4; // pairs in the heading

export class Frame {
  verification;
  #tree = new Tree();
  #head = h("header.head");
  #view = h(".view", { tabindex: -1 });
  #page;
  element = h(".frame", this.#tree.element, h("", this.#head, this.#view));

  async open(api, page, params) {
    fill(this.#view, loading());
    this.#page = page;
    if (!this.element.isConnected) this.verification = undefined; // each visit verifies afresh
    const { else: other, ...rest } = params;
    let id = params.branch ?? branchOf(params.id ?? params.later ?? "");
    const branch = await this.refresh(api, id).catch((error) => {
      if (!other || !error.lasting) throw error;
      return this.refresh(api, (id = other)); // `else` names a way in where the first choice has been deleted
    });
    if (other) rename(page, { ...rest, branch: id });
    return branch;
  }

  /** Reads the branch and its tree again, and gives the branch. */
  async refresh(api, id) {
    const [details, nodes] = await Promise.all([api.branch(id).catch(unlessDamaged), api.tree(id)]);
    api.signal.throwIfAborted();
    const branch = { conversation: nodes[0].id, metadata: {}, ...nodes.find((node) => node.id === id), ...details };
    if (this.verification?.conversation !== branch.conversation) this.verification = new Verification(branch.conversation);
    this.verification.note(nodes);
    this.#tree.show(nodes, id);
    const focused = this.#head.contains(document.activeElement);
    fill(this.#head, this.#heading(branch), about(branch), this.#tabs(id));
    if (focused) this.#head.querySelector("[aria-current]").focus({ preventScroll: true });
    return branch;
  }

  async showView(api, page, params, branch) {
    try {
      const { element, shown } = await VIEWS.get(page).view(api, branch, params, this);
      api.signal.throwIfAborted();
      fill(this.#view, element);
      shown?.();
    } catch (error) {
      if (api.signal.aborted || error.status === 401) throw error;
      fill(this.#view, failure(error, reload));
    }
  }

  #heading({ id, metadata, status }) {
    const title = typeof metadata.title === "string" && metadata.title.slice(0, 300);
    return h(
      ".row",
      h("h1.one-line", title || id),
      status !== "idle" && badge(status, TONES[status]),
      h("span.push"),
      h("a", { href: link("verification", { branch: id }) }, this.verification.badge),
    );
  }

  #tabs(branch) {
    const current = VIEWS.get(this.#page).under ?? this.#page;
    const tabs = [...VIEWS].filter(([, { under }]) => !under);
    const tab = ([page, { title }], index) =>
      h("a", { href: link(page, { branch }), "aria-current": page === current && "page", "data-key": index + 1 }, title);
    return h("nav.tabs", { "aria-label": "Views" }, tabs.map(tab));
  }
}

/** A damaged branch still gets its frame, since that leads to the report. */
function unlessDamaged(error) {
  if (error.type !== "CorruptLog") throw error;
  return { status: "damaged" };
}

function about(branch) {
  const { title, ...metadata } = branch.metadata;
  const pair = ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`.slice(0, 300);
  const items = [
    title && branch.id,
    branch.parent && `Fork of ${branch.parent} at point ${number(branch.forked_at)}`,
    branch.owner && h("a", { href: link("", { owner: branch.owner }) }, branch.owner),
    ...Object.entries(metadata).slice(0, METADATA).map(pair),
    h("a", { href: link("search", { conversation: branch.conversation }) }, "Search this conversation"),
  ];
  return h(".row.about", items.map((item) => item && h("span.one-line", item)));
}
