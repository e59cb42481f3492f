// A request's tools, and how two requests' tools differ. Each tool has a `name`, a `definition` and two fingerprints.

import { align } from "../align.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { diffView } from "./diff.js";
import { badge, fold } from "./widgets.js";

const NAMED = 50; // tools in one line of a comparison

const toolFold = (name, content) => fold(h("strong", name), content);

export const toolsView = (tools) => h(".stack.tight", tools.map(({ name, definition }) => toolFold(name, () => h("pre", definition))));

/** Gives nothing where they are the same. Tools are matched by name, so that one which moved has not changed. */
export function toolChanges(...lists) {
  const [earlier, later] = lists.map(byName);
  const only = (ours, theirs) => [...ours.keys()].filter((name) => !theirs.has(name));
  const shared = (ours, theirs) => [...ours.keys()].filter((name) => theirs.has(name));
  const moved = align(shared(earlier, later), shared(later, earlier)).flatMap((run) => run.added);
  const differ = (field) => shared(later, earlier).filter((name) => earlier.get(name)[field] !== later.get(name)[field]);
  const changed = differ("meaning");
  const respelled = differ("fingerprint").filter((name) => !changed.includes(name));
  const difference = (name) => toolFold(name, () => diffView(earlier.get(name).definition, later.get(name).definition));
  const lines = [
    line("Reordered", moved, `${counted(moved.length, "tool")} moved: `),
    line("Added", only(later, earlier)),
    line("Removed", only(earlier, later)),
    line("Keys reordered", respelled),
    line("Changed", changed),
  ].filter(Boolean);
  const differences = [...changed, ...respelled].map(difference);
  if (differences.length) differences[0].open = true;
  return lines.length > 0 && h(".card.padded.stack.tight", lines, differences);
}

function line(what, names, lead) {
  const rest = names.length > NAMED && ` and ${counted(names.length - NAMED, "other")}`;
  return names.length > 0 && h("p", badge(what, "warn"), " ", lead, names.slice(0, NAMED).join(", "), rest);
}

/** A name that repeats gets its number, so that no tool hides another. */
function byName(tools) {
  const groups = [...Map.groupBy(tools, (tool) => tool.name).values()];
  const key = new Map(groups.flatMap((group) => group.map((tool, index) => [tool, index ? `${tool.name} (${index + 1})` : tool.name])));
  return new Map(tools.map((tool) => [key.get(tool), tool]));
}
