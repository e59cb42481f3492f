// Lines up two sequences.

const CELLS = 4e6; // past this, all between the shared ends counts as replaced

/** How many elements two arrays or strings share at their start, and then at their end. */
export function sharedEnds(a, b) {
  const most = Math.min(a.length, b.length);
  let start = 0;
  let end = 0;
  while (start < most && a[start] === b[start]) start++;
  while (end < most - start && a[a.length - 1 - end] === b[b.length - 1 - end]) end++;
  return [start, end];
}

/** Runs of `{same, removed, added}`, in order, by the longest common subsequence. */
export function align(earlier, later) {
  const [start, end] = sharedEnds(earlier, later);
  const [a, b] = [earlier, later].map((lines) => lines.slice(start, lines.length - end));
  const runs = [{ same: earlier.slice(0, start), removed: [], added: [] }];
  const longest = a.length * b.length <= CELLS && lengths(a, b);
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const run = runs.at(-1);
    if (longest && i < a.length && a[i] === b[j]) {
      if (run.removed.length || run.added.length) runs.push({ same: [], removed: [], added: [] });
      runs.at(-1).same.push(a[i++]);
      j++;
    } else if (j === b.length || (i < a.length && (!longest || longest[i + 1][j] >= longest[i][j + 1]))) {
      run.removed.push(a[i++]);
    } else {
      run.added.push(b[j++]);
    }
  }
  return [...runs, { same: earlier.slice(earlier.length - end), removed: [], added: [] }];
}

function lengths(a, b) {
  const table = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      table[i][j] = a[i] === b[j] ? table[i + 1][j + 1] + 1 : Math.max(table[i + 1][j], table[i][j + 1]);
    }
  }
  return table;
}
