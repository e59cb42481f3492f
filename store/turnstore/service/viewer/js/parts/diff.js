// Two texts, line against line.

import { align, sharedEnds } from "../align.js";
import { h } from "../dom.js";
import { counted } from "../format.js";

const LINES = 2; // of context on each side of a change
const CHARACTERS = 120; // the same, within a line
const MOST = 300; // lines of one change

export function diffView(earlier, later) {
  const runs = align(...[earlier, later].map((text) => (text ? text.split("\n") : [])));
  const rows = runs.map(({ same, removed, added }, index) => [
    context(same, index ? LINES : 0, index < runs.length - 1 ? LINES : 0),
    changed("del", removed, added),
    changed("ins", added, removed),
  ]);
  return h(".diff.card", rows);
}

const gap = (count, what) => count > 0 && h(".gap", `⋯ ${counted(count, what)}`);
const headOf = (chars) => chars.slice(0, CHARACTERS).join("") + (chars.length > CHARACTERS ? "…" : "");
const tailOf = (chars) => (chars.length > CHARACTERS ? "…" : "") + chars.slice(-CHARACTERS).join("");

function context(lines, leading, trailing) {
  const plain = (line) => h("", headOf([...line]));
  const hidden = lines.length - leading - trailing;
  if (hidden <= 1) return lines.map(plain);
  return [lines.slice(0, leading).map(plain), gap(hidden, "unchanged line"), lines.slice(leading + hidden).map(plain)];
}

function changed(tag, lines, others) {
  const paired = lines.length === others.length;
  const rows = lines.slice(0, MOST).map((line, index) => h(tag, paired ? marked([...line], [...others[index]]) : line));
  return [rows, gap(lines.length - MOST, "more line")];
}

function marked(chars, others) {
  const [start, end] = sharedEnds(chars, others);
  const stop = chars.length - end;
  return [tailOf(chars.slice(0, start)), h("mark", chars.slice(start, stop).join("")), headOf(chars.slice(stop))];
}
