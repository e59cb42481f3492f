// What stays around every view of a branch: its tree, its heading and the tabs.

import { fill, h } from "../dom.js";
import { branchOf } from "../format.js";
import { named, originLink } from "../parts/forks.js";
import { Tree } from "../parts/tree.js";
import { badge, failure, loading } from "../parts/widgets.js";
import { integer, link, reload, rename } from "../routes.js";
import { compareView } from "./compare.js";
import { damagedView, deletedView } from "./gone.js";
import { ledgerView } from "./ledger.js";
import { requestView } from "./request.js";
import { transcriptView } from "./transcript.js";
import { Verification } from "./verification.js";

/**
 * A view is given `(api, branch, params, frame, place)`, and gives `{element, shown}`. `shown` runs once it is on screen.
 * Only those that are `ofAny` branch can show a deleted one.
 */
export const VIEWS = new Map([
  ["transcript", { title: "Transcript", view: transcriptView }],
  ["requests", { title: "Requests", view: ledgerView }],
  ["compare", { title: "Compare", view: compareView }],
  ["verification", { title: "Verification", view: (api, branch, params, frame) => frame.verification.view(), ofAny: true }],
  ["request", { title: "What the model saw", view: requestView, under: "requests" }],
]);

const TONES = { running: "accent", suspended: "warn", abandoned: "warn", deleted: "warn", damaged: "bad" };
const METADATA = 4; // pairs in the heading

export class Frame {
  verification;
  nodes = [];
  #tree = new Tree();
  #head = h("header.head");
  #view = h(".view", { tabindex: -1 });
  #page;
  element = h(".frame", this.#tree.element, h("", this.#head, this.#view));

  constructor() {
    new ResizeObserver(() => this.#measure()).observe(this.#head);
  }

  async open(api, page, params) {
    fill(this.#view, loading());
    this.#page = page;
    if (!this.element.isConnected) this.verification = undefined;
    const { else: other, ...rest } = params; // `else` names a way in where the first choice has been deleted
    let branch = await this.refresh(api, params.branch ?? branchOf(params.id ?? params.later ?? ""));
    if (other && branch.status === "deleted") branch = await this.refresh(api, other);
    if (other) rename(page, { ...rest, branch: branch.id });
    if (page !== "verification") this.verification.renew();
    return branch;
  }

  /** Reads the branch and its tree again, and gives the branch. */
  async refresh(api, id) {
    const [details, tree] = await Promise.all([api.branch(id).catch(statusOf), api.tree(id)]);
    api.signal.throwIfAborted();
    const nodes = (this.nodes = named(tree));
    const branch = { id, name: id, conversation: nodes[0].id, metadata: {}, ...nodes.find((node) => node.id === id), ...details };
    if (this.verification?.conversation !== branch.conversation) this.verification = new Verification(branch.conversation);
    this.verification.note(nodes);
    this.#tree.show(nodes, id);
    const focused = this.#head.contains(document.activeElement);
    fill(this.#head, this.#heading(branch), about(branch, nodes), this.#tabs(id));
    if (focused) this.#head.querySelector("[aria-current]").focus({ preventScroll: true });
    return branch;
  }

  async showView(api, page, params, branch, place) {
    const { view, ofAny } = VIEWS.get(page);
    try {
      const { element, shown } = await (branch.status === "deleted" && !ofAny ? deletedView : view)(api, branch, params, this, place);
      api.signal.throwIfAborted();
      fill(this.#view, element);
      this.#measure();
      shown?.();
    } catch (error) {
      if (api.signal.aborted) throw error;
      fill(this.#view, error.type === "CorruptLog" ? damagedView(error, branch, integer(params.at)) : failure(error, reload));
    }
  }

  /** Whatever is scrolled to must clear the heading, whose height depends on what it says. */
  #measure() {
    this.element.style.setProperty("--head", `${this.#head.offsetHeight}px`);
  }

  #heading({ id, name, metadata, status, helper }) {
    const title = typeof metadata.title === "string" && metadata.title.slice(0, 300);
    return h(
      ".row",
      h("h1.one-line", title || name),
      helper && badge("helper"),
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

/** A damaged or deleted branch still gets its frame, which leads to the report. One that never was has no tree either. */
function statusOf(error) {
  const status = { CorruptLog: "damaged", NotFound: "deleted" }[error.type];
  if (!status) throw error;
  return { status };
}

function about(branch, nodes) {
  const { title, ...metadata } = branch.metadata;
  const pair = ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`.slice(0, 300);
  const items = [
    (title || branch.name !== branch.id) && branch.id,
    branch.parent && ["Fork of ", originLink(branch, nodes)],
    branch.owner && h("a", { href: link("", { owner: branch.owner }) }, branch.owner),
    ...Object.entries(metadata).slice(0, METADATA).map(pair),
    h("a", { href: link("search", { conversation: branch.conversation }) }, "Search this conversation"),
  ];
  return h(".row.about", items.map((item) => item && h("span.one-line", item)));
}
