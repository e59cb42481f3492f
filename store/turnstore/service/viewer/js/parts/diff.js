// Two texts, line against line, with the changed words marked.

import { align } from "../align.js";
import { h } from "../dom.js";
import { counted } from "../format.js";

const LINES = 2; // of context on each side of a change
const CHARACTERS = 120; // the same, within a line
const MOST = 300; // lines of one change
const ALIKE = 0.3; // the share of a change's text that must stay, for its words to be worth marking
const WORDS = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{M}\p{N}_]+|[^\S\n]+|[^]/gu;

/** With `whole`, nothing that is unchanged is left out. */
export function diffView(earlier, later, { whole = false } = {}) {
  const runs = align(...[earlier, later].map((text) => (text ? text.split("\n") : [])));
  const rows = runs.map(({ same, removed, added }, index) => [
    whole ? same.map((line) => h("", line)) : context(same, index ? LINES : 0, index < runs.length - 1 ? LINES : 0),
    changed(removed, added, whole),
  ]);
  return h(".diff.card", rows);
}

/** A patch, whose lines say themselves whether they come or go. */
export function patchView(text) {
  const tags = { "+": "ins", "-": "del" };
  return h(".diff.card", text.split("\n").map((line) => h(tags[line[0]] ?? "", line.replace(/^[ +-]/, ""))));
}

const gap = (count, what) => count > 0 && h(".gap", `⋯ ${counted(count, what)}`);

function context(lines, leading, trailing) {
  const plain = (line) => h("", shortened(line, CHARACTERS, 0));
  const hidden = lines.length - leading - trailing;
  if (hidden <= 1) return lines.map(plain);
  return [lines.slice(0, leading).map(plain), gap(hidden, "unchanged line"), lines.slice(leading + hidden).map(plain)];
}

/** Keeps so many characters at the start and at the end. */
function shortened(text, head, tail) {
  const chars = [...text];
  if (chars.length <= head + tail + 1) return text;
  return `${chars.slice(0, head).join("")}…${chars.slice(chars.length - tail).join("")}`;
}

function changed(removed, added, whole) {
  const [earlier, later] = [removed, added].map((lines) => lines.join("\n"));
  const runs = align(...[earlier, later].map((text) => text.match(WORDS) ?? []));
  const kept = runs.flatMap((run) => run.same).join("").replace(/\s/g, "").length;
  const alike = kept > ALIKE * Math.min(earlier.length, later.length);
  const side = (tag, lines, name) => {
    const rows = alike ? markedLines(runs, name).map((pieces) => drawn(pieces, whole)) : lines;
    const most = whole ? Infinity : MOST;
    return [rows.slice(0, most).map((row) => h(tag, row)), gap(rows.length - most, "more line")];
  };
  return [side("del", removed, "removed"), side("ins", added, "added")];
}

/** One side of a change. Each line is its pieces: the first unchanged, the second changed, and so on. */
function markedLines(runs, side) {
  const lines = [[]];
  for (const run of runs) {
    for (const [parity, words] of [run.same, run[side]].entries()) {
      for (const [index, piece] of words.join("").split("\n").entries()) {
        if (index) lines.push([]);
        const line = lines.at(-1);
        if (!piece) continue;
        if (line.length % 2 === parity) line.push(piece);
        else if (line.length) line[line.length - 1] += piece;
        else line.push("", piece);
      }
    }
  }
  return lines;
}

function drawn(pieces, whole) {
  return pieces.map((piece, index) => {
    if (index % 2) return h("mark", piece);
    const last = index === pieces.length - 1;
    return whole ? piece : shortened(piece, index || last ? CHARACTERS : 0, last ? 0 : CHARACTERS);
  });
}
