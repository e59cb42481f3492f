// The small pieces that every page is made of.

import { fill, h } from "../dom.js";
import { moment } from "../format.js";

/** A tone is "plain", "accent", "good", "warn" or "bad". */
export const badge = (text, tone = "plain") => h("span.badge", { class: tone }, text);
export const banner = (tone, title, ...rest) => h(".banner", { class: tone }, h("strong", title), rest);
export const empty = (title, ...hint) => h(".state", h("strong", title), h("p", hint));
export const loading = (text = "Loading…") => h(".state.loading", { role: "status" }, text);
export const time = (iso) => h("time", { datetime: iso, title: iso }, moment(iso));

export function failure(error, retry) {
  const again = retry && !error.lasting && h("button", { onclick: retry }, "Try again");
  const element = banner(error.lasting ? "warn" : "bad", error.message, error.remedy && h("p", error.remedy), again);
  element.setAttribute("role", "alert");
  return element;
}

/** A link that looks like a button, and is greyed where it has nowhere to go. */
export function linkButton(label, href, attributes = {}) {
  return href ? h("a.button", { href, ...attributes }, label) : h("span.button", { "aria-disabled": "true" }, label);
}

/** Links of which one is current. Each option is `[value, label]`, and `at` makes the address for a value. */
export function choices(name, options, current, at) {
  const option = ([value, label]) => linkButton(label, at(value), { "aria-current": value === current && "true" });
  return h("nav.row.choices", { "aria-label": name }, options.map(option));
}

/** A button for work that takes time. It cannot be pressed twice, and shows a failure after itself. */
export function action(selector, label, work) {
  let shown;
  const button = h(selector, { type: "button", onclick: run }, label);
  async function run() {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    shown?.remove();
    try {
      await work();
    } catch (error) {
      if (error.name !== "AbortError" && error.status !== 401) button.after((shown = failure(error)));
    }
    button.ariaDisabled = null;
  }
  return button;
}

/** Its content is made when it is first opened. */
export function fold(summary, content, classes) {
  const body = h("");
  const ontoggle = () => body.hasChildNodes() || fill(body, content());
  return h("details.fold", { class: classes, ontoggle }, h("summary", summary), body);
}

/** Opens those of an element's folds whose index is `wanted`, and makes their content at once, so it can be measured. */
export function openFolds(element, wanted = () => true) {
  element.querySelectorAll("details").forEach((details, index) => {
    details.open = Boolean(wanted(index));
    if (details.open) details.dispatchEvent(new Event("toggle"));
  });
}

export function facts(pairs, classes) {
  const shown = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", { class: classes }, shown.map(([name, value]) => h("", h("dt", name), h("dd", value))));
}

/** Each column is `[heading, classes, cell]`, where `cell` is given an item. */
export function table(columns, items) {
  const heads = columns.map(([heading, classes]) => h("th", { scope: "col", class: classes }, heading));
  const row = (item) => h("tr", columns.map(([, classes, cell]) => h("td", { class: classes }, cell(item))));
  return h(".card.scrolls", h("table", h("thead", h("tr", heads)), h("tbody", items.map(row))));
}

export const field = (label, attributes) => h("label", label, h("input", { autocomplete: "off", ...attributes }));

/** `submit` is given the values by name. */
export function form(selector, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return h(`form${selector}`, { onsubmit }, children);
}

/** Links to the newest page and the next older one. `at` makes the address for a cursor. */
export function paging(cursor, next, at) {
  const links = [linkButton("Newest", cursor && at(null)), linkButton("Older", next && at(next))];
  return (cursor || next) && h("nav.row", { "aria-label": "Pages" }, links);
}
