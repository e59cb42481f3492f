// What a person saw on a branch: a page around a point, or else the latest page, which can follow new messages.

import { fill, h, save } from "../dom.js";
import { follow } from "../follow.js";
import { number } from "../format.js";
import { CLIP, messageView, nameResults } from "../parts/message.js";
import { Stretch } from "../parts/stretch.js";
import { badge, empty, form, linkButton, time } from "../parts/widgets.js";
import { go, integer, link, reload, rename } from "../routes.js";

const PAGE = 50;
const BEFORE = 10; // messages shown ahead of the one that a link names
const FOLLOWED = 300; // messages kept on screen while following
const NEAR = 160; // pixels from the end, within which the reader counts as being there
const UNDOING = ["rewind", "erasure"]; // events that change what is already on screen

export async function transcriptView(api, branch, params, frame) {
  const transcript = new Transcript(api, branch, frame);
  const at = integer(params.at);
  await transcript.load(at);
  const shown = () => {
    transcript.reveal(at);
    if (at === undefined && params.follow) transcript.follow();
  };
  return { element: transcript.element(at), shown };
}

class Transcript {
  #names = new Map();
  #following;
  #none = h(".card", empty("No messages yet", "Follow this branch to see them arrive."));
  #divider;
  #status = h("span.small.muted", { role: "status" });
  #button = h("button.follow", { "aria-pressed": "false", onclick: () => this.#toggle() }, "Follow");
  #stretch = new Stretch((message) => this.#view(message), {
    before: (message) => this.#read(message.point, PAGE, true),
    after: (message) => this.#read(message?.point, PAGE, false),
    changed: () => this.#changed(),
  });

  constructor(api, branch, frame) {
    Object.assign(this, { api, branch, frame });
    this.#divider = h("li.divider", `Inherited through point ${number(branch.forked_at)}. This branch starts here.`);
  }

  element(at) {
    const branch = this.branch.id;
    const point = { name: "at", inputmode: "numeric", pattern: "\\d+", placeholder: "Go to point", "aria-label": "Go to point" };
    const tools = h(
      ".tools.row",
      linkButton("Start", link("transcript", { branch, at: 1 })),
      h("button", { onclick: () => go("transcript", { branch }) }, "Latest"),
      form(".optional", (values) => go("transcript", { branch, ...values }), h("input", { ...point, autocomplete: "off" })),
      h("span.push"),
      this.#status,
      at === undefined ? this.#button : h("a.button.follow", { href: link("transcript", { branch, follow: 1 }) }, "Follow"),
    );
    return h(".stack.reading", this.#none, this.#stretch.element, tools);
  }

  async load(at) {
    const [before, after] = await Promise.all([
      this.#read(at, at === undefined ? PAGE : BEFORE, true),
      at === undefined ? { items: [] } : this.#read(Math.max(at - 1, 0), PAGE, false),
    ]);
    const messages = nameResults([...before.items, ...after.items], this.#names);
    this.#stretch.reset(messages, { earlier: before.more, later: after.more });
  }

  /** Scrolls to the first message at or after a point, or else to where a fork starts or a long transcript ends. */
  reveal(at) {
    const target = at !== undefined && this.#stretch.elementOf((message) => message.point >= at);
    if (!target) {
      if (at !== undefined || !this.#stretch.earlier.hidden) toEnd();
      else if (this.#divider.isConnected) this.#divider.scrollIntoView({ block: "center" });
      return;
    }
    target.focus({ preventScroll: true });
    target.scrollIntoView();
    if (target !== this.#stretch.elementOf((message) => message.point === at)) return;
    target.classList.add("target");
    for (const details of target.querySelectorAll("details")) details.open = true;
  }

  follow() {
    this.#following = new AbortController();
    this.#button.ariaPressed = "true";
    toEnd();
    follow(this.branch.id, this.branch.head, AbortSignal.any([this.api.signal, this.#following.signal]), {
      heard: (topics) => this.#catchUp(topics),
      dropped: (error, final) => (final ? reload() : fill(this.#status, "Reconnecting…")),
    });
  }

  #toggle() {
    const on = this.#button.ariaPressed !== "true";
    rename("transcript", { branch: this.branch.id, follow: on && 1 });
    if (on) return this.follow();
    this.#following.abort();
    this.#button.ariaPressed = "false";
    fill(this.#status);
  }

  async #catchUp(topics) {
    const atEnd = document.documentElement.scrollHeight - scrollY - innerHeight < NEAR;
    const waiting = !this.#stretch.later.hidden;
    if (topics.some((topic) => UNDOING.includes(topic))) await this.load();
    else if (topics.includes("message") && !waiting) await this.#stretch.append();
    if (atEnd && !this.#stretch.later.hidden) await this.load(); // too much came to show it all
    await this.frame.refresh(this.api, this.branch.id);
    if (this.#button.ariaPressed === "true") fill(this.#status, "Live");
    if (!atEnd) return;
    this.#stretch.trim(FOLLOWED);
    toEnd();
  }

  async #read(cursor, limit, reverse, clip = CLIP) {
    const page = await this.api.transcript(this.branch.id, { cursor, limit, reverse, clip });
    return { items: nameResults(reverse ? page.items.reverse() : page.items, this.#names), more: page.cursor !== null };
  }

  #changed() {
    const { list, last, later } = this.#stretch;
    this.#none.hidden = Boolean(last);
    const inherited = [...list.querySelectorAll(".inherited")].at(-1);
    if (inherited && (last.branch === this.branch.id || later.hidden)) inherited.after(this.#divider);
    else this.#divider.remove();
  }

  #view(message) {
    const branch = this.branch.id;
    const { point, request } = message;
    const inherited = message.branch !== branch;
    const source = {
      fetch: async (clip) => (await this.#read(point - 1, 1, false, clip)).items.find((same) => same.point === point) ?? message,
      download: async () => save(await this.api.wholeMessage(branch, point), `${branch}@${point}.json`),
    };
    const element = messageView(message, source, {
      before: [time(message.time), inherited && badge(`from ${message.branch}`)],
      after: [
        request && h("a", { href: link("request", { branch, id: request }) }, "What the model saw"),
        h("a.point", { href: link("transcript", { branch, at: point }), "aria-label": `Link to point ${point}` }, `#${point}`),
      ],
    });
    element.classList.toggle("inherited", inherited);
    return element;
  }
}

const toEnd = () => scrollTo(0, document.documentElement.scrollHeight);
