// The messages of a request, as its own bytes have them.

import { h, save } from "../dom.js";
import { number } from "../format.js";
import { CLIP, messageView } from "./message.js";
import { Stretch } from "./stretch.js";

export const PAGE = 30;

export const downloadBody = async (api, request) => save(await api.body(request), `${request}.json`);

/** Starts with `items`, and can grow to cover the indexes from `start` up to `stop`. */
export function sentMessages(api, request, items, start, stop) {
  const read = async (cursor, limit, clip = CLIP) => (await api.outline(request, { cursor, limit, clip })).items;
  const view = (message) => {
    const source = {
      fetch: async (clip) => (await read(message.index, 1, clip))[0],
      download: () => downloadBody(api, request),
    };
    return messageView(message, source, { step: message.index, after: h("span.point", `message ${number(message.index + 1)}`) });
  };
  const stretch = new Stretch(view, {
    async before({ index }) {
      const from = Math.max(index - PAGE, start);
      return { items: await read(from, index - from), more: from > start };
    },
    async after({ index }) {
      const to = Math.min(index + 1 + PAGE, stop);
      return { items: await read(index + 1, to - index - 1), more: to < stop };
    },
  });
  const more = { earlier: items[0]?.index > start, later: items.at(-1)?.index < stop - 1 };
  return stretch.reset(items, more).element;
}
