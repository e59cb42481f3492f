// Marks the words that a search found, wherever they show in a message.

import { h } from "../dom.js";

const SPACED = String.raw`[\p{N}\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}\p{sc=Arabic}\p{sc=Hebrew}]`; // words match whole
const IS_SPACED = new RegExp(`^${SPACED}`, "u");

function patternOf(word) {
  const literal = word.replace(/[$()*+./?[\\\]^{|}]/g, "\\$&");
  return IS_SPACED.test(word) ? `(?<!${SPACED})${literal}(?!${SPACED})` : literal;
}

/** `words` are spelled as the message has them. Gives the first mark of the longest, which is the most telling. */
export function markWords(element, words) {
  if (!words.length) return;
  const pattern = new RegExp(`(${words.map(patternOf).join("|")})`, "iu");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  const marks = [];
  for (const text of texts.filter((node) => !node.parentElement.closest("summary"))) {
    const pieces = text.data.split(pattern).map((piece, index) => (index % 2 ? h("mark.found", piece) : piece));
    marks.push(...pieces.filter((piece) => piece instanceof Node));
    if (pieces.length > 1) text.replaceWith(...pieces);
  }
  return marks.sort((a, b) => b.textContent.length - a.textContent.length)[0];
}
