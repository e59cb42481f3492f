// What a person saw on a branch: a page around a point, or else the latest page, which can follow new messages.

import { fill, h, save } from "../dom.js";
import { follow } from "../follow.js";
import { forkMark, originLink } from "../parts/forks.js";
import { markWords } from "../parts/marks.js";
import { CLIP, messageView } from "../parts/message.js";
import { pointNotice } from "../parts/point.js";
import { Stretch } from "../parts/stretch.js";
import { badge, empty, form, linkButton, openFolds, time } from "../parts/widgets.js";
import { go, integer, link, reload, rename } from "../routes.js";

const PAGE = 50;
const BEFORE = 10; // messages shown ahead of the one that a link names
const FOLLOWED = 300; // messages kept on screen while following
const NEAR = 160; // pixels from the end, within which the reader counts as being there
const UNDOING = ["rewind", "erasure", "exclusion"]; // events that change what is already on screen

export async function transcriptView(api, branch, params, frame, place) {
  const transcript = new Transcript(api, branch, frame, params.fork);
  const at = integer(params.at);
  if (at && !params.fork) await transcript.aimAt(at, params.q);
  await (place?.count ? transcript.load(integer(place.first), Math.max(place.count, PAGE)) : transcript.load(at));
  const shown = () => {
    transcript.reveal(at);
    if (at === undefined && params.follow) transcript.follow();
  };
  return { element: transcript.element(at), shown };
}

class Transcript {
  #fork; // the id of the fork whose mark a link names
  #target; // what the service says of the point that a link names
  #asides = []; // the fork marks and the target's notice, which stand between the messages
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

  constructor(api, branch, frame, fork) {
    Object.assign(this, { api, branch, frame });
    this.#fork = fork;
    const origin = branch.parent && ["Forked from ", originLink(branch, frame.nodes), ". "];
    this.#divider = h("li.divider", h("span", origin, "This branch starts here."));
  }

  element(at) {
    const branch = this.branch.id;
    const point = { name: "at", inputmode: "numeric", pattern: "\\d+", placeholder: "Go to point", "aria-label": "Go to point" };
    const tools = h(
      ".tools.row",
      linkButton("Start", link("transcript", { branch, at: 1 })),
      h("button", { onclick: () => go("transcript", { branch, follow: this.#isFollowing && 1 }) }, "Latest"),
      form(".optional", (values) => go("transcript", { branch, ...values }), h("input", { ...point, autocomplete: "off" })),
      h("span.push"),
      this.#status,
      at === undefined ? this.#button : h("a.button.follow", { href: link("transcript", { branch, follow: 1 }) }, "Follow"),
    );
    return h(".stack.reading", this.#none, this.#stretch.element, tools);
  }

  /** Learns what lies at a point. A message there comes cut around the words of a search, if those lie deep in it. */
  async aimAt(point, q) {
    const found = await this.api.point(this.branch.id, point, { q, clip: CLIP });
    this.#target = { ...found, notice: !found.in_transcript && pointNotice(this.branch.id, found) };
  }

  async load(at, count = PAGE) {
    const [before, after] = await Promise.all([
      this.#read(at, at === undefined ? PAGE : BEFORE, true),
      at === undefined ? { items: [] } : this.#read(Math.max(at - 1, 0), count, false),
    ]);
    const aimed = at !== undefined && this.#target?.message;
    const others = [...before.items, ...after.items].filter((message) => message.point !== aimed?.point);
    const among = aimed && (!before.more || aimed.point > others[0]?.point) && (!after.more || aimed.point < others.at(-1)?.point);
    const messages = among ? [...others, aimed].sort((a, b) => a.point - b.point) : others;
    this.#stretch.reset(messages, { earlier: before.more, later: after.more });
  }

  /** Scrolls to what a link names, or else to where a fork starts or a long transcript ends. */
  reveal(at) {
    const { list, earlier } = this.#stretch;
    const target = list.querySelector(".target");
    const first = list.querySelector(".point-notice") ?? target;
    if (first) first.scrollIntoView({ block: this.#fork ? "center" : "start" });
    else if (at === undefined ? !earlier.hidden : at > this.branch.head) toEnd();
    else if (this.#divider.isConnected && at !== 1) this.#divider.scrollIntoView({ block: "center" });
    if (!target || this.#fork) return;
    target.focus({ preventScroll: true });
    openFolds(target);
    const mark = markWords(target.lastElementChild, this.#target.message.marks);
    if (mark?.getBoundingClientRect().bottom > 0.8 * innerHeight) mark.scrollIntoView({ block: "center" });
  }

  follow() {
    this.#following = new AbortController();
    this.#button.ariaPressed = "true";
    toEnd();
    follow(this.branch.id, this.branch.head, AbortSignal.any([this.api.signal, this.#following.signal]), {
      heard: (topics) => this.#catchUp(topics),
      dropped: (error) => (error.lasting ? reload() : fill(this.#status, "Reconnecting…")),
    });
  }

  get #isFollowing() {
    return this.#button.ariaPressed === "true";
  }

  #toggle() {
    const on = !this.#isFollowing;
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
    this.#changed(); // there may be new forks
    if (this.#isFollowing) fill(this.#status, "Live");
    if (!atEnd) return;
    this.#stretch.trim(FOLLOWED);
    toEnd();
  }

  async #read(cursor, limit, reverse) {
    const page = await this.api.transcript(this.branch.id, { cursor, limit, reverse, clip: CLIP });
    return { items: reverse ? page.items.reverse() : page.items, more: page.cursor !== null };
  }

  #changed() {
    const { list, last, earlier, later } = this.#stretch;
    this.#none.hidden = Boolean(last);
    const inherited = [...list.querySelectorAll(".inherited")].at(-1);
    if (inherited && (last.branch === this.branch.id || later.hidden)) inherited.after(this.#divider);
    else if (this.branch.parent && last && earlier.hidden && !inherited) list.prepend(this.#divider);
    else this.#divider.remove();
    this.#placeAsides();
  }

  /** Each goes before the first message that is past its point. */
  #placeAsides() {
    const { list, shown, earlier, later } = this.#stretch;
    const next = (point) => shown.find(([message]) => message.point > point)?.[1] ?? null;
    const inRange = (point) => (earlier.hidden || point >= shown[0][0].point) && (later.hidden || next(point));
    const forks = this.frame.nodes.filter((node) => node.parent === this.branch.id && inRange(node.forked_at));
    const asides = [...Map.groupBy(forks, (fork) => next(fork.forked_at))].map(([before, some]) => [forkMark(some, this.#fork), before]);
    if (this.#target?.notice) asides.push([this.#target.notice, next(this.#target.point - 1)]);
    for (const aside of this.#asides) aside.remove();
    this.#asides = asides.map(([aside, before]) => list.insertBefore(aside, before));
  }

  #view(message) {
    const branch = this.branch.id;
    const { point, request } = message;
    const inherited = message.branch !== branch;
    const source = {
      fetch: async (clip) => (await this.api.point(branch, point, { clip })).message,
      download: async () => save(await this.api.wholeMessage(branch, point), `${branch}@${point}.json`),
    };
    const element = messageView(message, source, {
      step: point,
      before: [time(message.time), inherited && badge(`from ${this.frame.nodes.find((node) => node.id === message.branch)?.name ?? message.branch}`)],
      after: [
        request && h("a", { href: link("request", { branch, id: request }) }, "What the model saw"),
        h("a.point", { href: link("transcript", { branch, at: point }), "aria-label": `Link to point ${point}` }, `#${point}`),
      ],
    });
    element.classList.toggle("inherited", inherited);
    element.classList.toggle("target", point === this.#target?.point);
    return element;
  }
}

const toEnd = () => scrollTo(0, document.documentElement.scrollHeight);
