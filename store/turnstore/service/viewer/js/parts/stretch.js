// A stretch of a long list, with buttons that lengthen it at either end.

import { h } from "../dom.js";
import { action } from "./widgets.js";

export class Stretch {
  #view;
  #source;
  #shown = []; // each [item, element]
  list = h("ol.messages");
  earlier = h(".more", { hidden: "" }, action("button", "Show earlier", () => this.#prepend()));
  later = h(".more", { hidden: "" }, action("button", "Show later", () => this.#appendAndFocus()));
  element = h(".stack.tight", this.earlier, this.list, this.later);

  /** `source.before(item)` and `source.after(item)` give `{items, more}`, oldest first. `view` draws an item. */
  constructor(view, source) {
    this.#view = view;
    this.#source = source;
  }

  get last() {
    return this.#shown.at(-1)?.[0];
  }

  /** Each item on screen, with its element. */
  get shown() {
    return this.#shown;
  }

  elementOf(test) {
    return this.#shown.find(([item]) => test(item))?.[1];
  }

  reset(items, { earlier, later }) {
    this.#shown = this.#drawn(items);
    this.list.replaceChildren(...this.#shown.map(([, element]) => element));
    this.earlier.hidden = !earlier;
    this.later.hidden = !later;
    this.#source.changed?.();
    return this;
  }

  /** Adds the next page, and gives its first element. */
  async append() {
    const last = this.last;
    const { items, more } = await this.#source.after(last);
    if (last !== this.last) return; // another call got there first
    const added = this.#drawn(items);
    this.#shown.push(...added);
    this.list.append(...added.map(([, element]) => element));
    this.later.hidden = !more;
    this.#source.changed?.();
    return added[0]?.[1];
  }

  /** Lets go of all but the last `count`. */
  trim(count) {
    for (const [, element] of this.#shown.splice(0, this.#shown.length - count)) {
      element.remove();
      this.earlier.hidden = false;
    }
    this.#source.changed?.();
  }

  async #appendAndFocus() {
    (await this.append())?.focus({ preventScroll: true });
  }

  async #prepend() {
    const [first, anchor] = this.#shown[0];
    const { items, more } = await this.#source.before(first);
    if (anchor !== this.#shown[0]?.[1]) return;
    const added = this.#drawn(items);
    const top = anchor.getBoundingClientRect().top;
    this.#shown.unshift(...added);
    this.list.prepend(...added.map(([, element]) => element));
    this.earlier.hidden = !more;
    this.#source.changed?.();
    scrollBy(0, anchor.getBoundingClientRect().top - top); // what was being read stays where it was
    added.at(-1)?.[1].focus({ preventScroll: true });
  }

  #drawn(items) {
    return items.map((item) => [item, this.#view(item)]);
  }
}
