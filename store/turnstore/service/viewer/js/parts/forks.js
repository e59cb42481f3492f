// What branches are called, and the marks in a transcript where forks leave it.

import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { link } from "../routes.js";
import { badge } from "./widgets.js";

const GENERATED = /[\da-f]{8}$/; // the store and the importers end the ids that they make with hex digits
const LISTED = 5; // forks at one place

/** Gives each node a `shortId`, without the start that it shares with its conversation's, and a `name`. */
export function named(nodes) {
  const root = nodes[0].id;
  return nodes.map((node) => {
    const shortId = node.id.startsWith(`${root}.`) ? node.id.slice(root.length + 1) : node.id;
    return { ...node, shortId, name: (GENERATED.test(node.id) && (node.title || node.opening)) || shortId };
  });
}

/** A link to the place in its parent that a fork left from. */
export function originLink({ id, parent, forked_at }, nodes) {
  const name = nodes.find((node) => node.id === parent)?.name ?? parent;
  return h("a", { href: link("transcript", { branch: parent, at: forked_at, fork: id }) }, `${name} at point ${number(forked_at)}`);
}

/** `wanted` is the id of a fork that must be among those listed. */
export function forkMark(forks, wanted) {
  const listed = forks.filter((fork, index) => index < LISTED || fork.id === wanted);
  const entry = (fork) =>
    h(
      ".row",
      h("span", "Fork"),
      h("a.one-line", { href: link("transcript", { branch: fork.id, at: fork.forked_at + 1 }), title: fork.id }, fork.name),
      fork.helper && badge("helper"),
      fork.deleted && badge("deleted"),
    );
  const rest = forks.length > listed.length && h("p", `And ${counted(forks.length - listed.length, "more fork")}.`);
  return h("li.forks", { class: listed.some((fork) => fork.id === wanted) && "target" }, listed.map(entry), rest);
}
