// Hears of a branch's new events. EventSource cannot send a token, so this reads the stream itself.

import { connect } from "./api.js";

const RETRY = 1000; // milliseconds
const KEPT = 40; // characters of a line: only ids and topics matter, and a `data` line can be megabytes long

/**
 * Calls `heard(topics)` on connecting and after each batch of events, until `signal` ends. If that fails, the batch
 * is heard again. `dropped(error)` is told of each failure; a lasting one ends it all.
 */
export async function follow(branch, after, signal, { heard, dropped }) {
  while (!signal.aborted) {
    const attempt = new AbortController();
    try {
      const stream = await connect(AbortSignal.any([signal, attempt.signal])).follow(branch, after);
      for await (const { topics, point } of batches(stream)) {
        await heard(topics);
        after = point ?? after;
      }
    } catch (error) {
      if (signal.aborted) return;
      dropped(error);
      if (error.lasting) return;
    } finally {
      attempt.abort();
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY));
  }
}

async function* batches(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let frame = {};
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop().slice(0, KEPT);
    const frames = [];
    for (const line of lines) {
      const [, name, value] = line.match(/^(id|event): (.*)/) ?? [];
      if (name) frame[name] = value;
      if (line) continue;
      frames.push(frame);
      frame = {};
    }
    const told = frames.filter(({ id, event }) => id || event);
    if (told.length) yield { topics: told.map(({ event }) => event), point: told.findLast(({ id }) => id)?.id };
  }
}
