// Numbers, money and times as a person reads them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const timed = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });

export const UNKNOWN = "–";
export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const totalInput = (usage) => (usage ? usage.input + usage.cache_read + usage.cache_write : 0);

/** The share of the input that was read from the cache. It is 100% only where all of it was. */
export function cachedShare(usage) {
  return totalInput(usage) ? `${Math.floor((100 * usage.cache_read) / totalInput(usage))}%` : UNKNOWN;
}

export function money(dollars) {
  if (dollars === null) return UNKNOWN;
  const size = Math.abs(dollars);
  const digits = size && size < 1 ? 4 : 2;
  return `${dollars < 0 ? "−" : ""}$${size.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** In money where a price is known, and otherwise in tokens. */
export const waste = ({ wasted, wasted_tokens }) => (wasted === null ? counted(wasted_tokens, "token") : money(wasted));

export function bytes(size) {
  if (size < 1e3) return counted(size, "byte");
  return size < 1e6 ? `${(size / 1e3).toFixed(1)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** In the reader's time zone, and without the date if that is today. */
export function moment(iso) {
  const time = new Date(iso);
  return (time.toDateString() === new Date().toDateString() ? timed : dated).format(time);
}

/** A request's id is BRANCH@POINT, perhaps with a suffix, and a branch's id may hold "@" too. */
export const pointOf = (request) => Number(request.match(/@(\d{1,15})[^@]*$/)?.[1] ?? 0);
export const branchOf = (request) => request.slice(0, request.lastIndexOf("@"));
