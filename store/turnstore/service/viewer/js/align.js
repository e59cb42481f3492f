// Lines up two sequences.

const EDITS = 1000; // past this many, all between the shared ends counts as replaced

/** How many elements two arrays or strings share at their start, and then at their end. */
export function sharedEnds(a, b) {
  const most = Math.min(a.length, b.length);
  let start = 0;
  let end = 0;
  while (start < most && a[start] === b[start]) start++;
  while (end < most - start && a[a.length - 1 - end] === b[b.length - 1 - end]) end++;
  return [start, end];
}

/** Runs of `{same, removed, added}`, in order, with the fewest removed and added. The last run has only `same`. */
export function align(earlier, later) {
  const [start, end] = sharedEnds(earlier, later);
  const [a, b] = [earlier, later].map((all) => all.slice(start, all.length - end));
  const runs = [{ same: earlier.slice(0, start), removed: [], added: [] }];
  let [i, j] = [0, 0];
  for (const [x, y, length] of [...sharedStretches(a, b), [a.length, b.length, 0]]) {
    Object.assign(runs.at(-1), { removed: a.slice(i, x), added: b.slice(j, y) });
    [i, j] = [x + length, y + length];
    runs.push({ same: length ? a.slice(x, i) : earlier.slice(earlier.length - end), removed: [], added: [] });
  }
  return runs;
}

/**
 * Each is where it starts in `a` and in `b`, and its length. This is Myers' algorithm, whose time grows with the
 * number of edits, so that two changes in a long text are found at once.
 */
function sharedStretches(a, b) {
  const furthest = new Map([[1, { x: 0 }]]); // by diagonal, the path that has got furthest into `a`
  for (let edits = 0; edits <= EDITS; edits++) {
    for (let diagonal = -edits; diagonal <= edits; diagonal += 2) {
      const [left, above] = [furthest.get(diagonal - 1), furthest.get(diagonal + 1)];
      const adds = diagonal === -edits || (diagonal < edits && left.x < above.x);
      const from = adds ? above.x : left.x + 1;
      let x = from;
      while (x < a.length && x - diagonal < b.length && a[x] === b[x - diagonal]) x++;
      const before = (adds ? above : left).shared;
      const shared = x > from ? { stretch: [from, from - diagonal, x - from], before } : before;
      if (x >= a.length && x - diagonal >= b.length) return unwound(shared);
      furthest.set(diagonal, { x, shared });
    }
  }
  return [];
}

function unwound(shared) {
  const stretches = [];
  for (; shared; shared = shared.before) stretches.push(shared.stretch);
  return stretches.reverse();
}
