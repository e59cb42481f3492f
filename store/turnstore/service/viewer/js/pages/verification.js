// Whether a conversation's log is intact: a badge for the heading, and the full report.

import { connect } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { action, badge, banner, facts, failure, table, time } from "../parts/widgets.js";
import { link } from "../routes.js";

const AT_ONCE = 5_000; // events: a larger conversation is verified only on request, since that reads all of it
const LISTED = 200;

export class Verification {
  badge = h("span.verdict", { "aria-live": "polite" });
  #events;
  #latest; // `{report, events, time}` or `{error}`
  #running;

  constructor(conversation) {
    this.conversation = conversation;
  }

  /** Is told of the conversation's branches whenever they have been read. */
  note(nodes) {
    this.#events = nodes.reduce((sum, node) => sum + node.head - (node.forked_at ?? 0), 0);
    this.#label();
  }

  /** A row can be edited at any time, and nothing shows it but another look. So each page that opens takes one. */
  renew() {
    if (this.#events <= AT_ONCE && !this.#running) this.#run();
  }

  /** That of the run under way, or else of a new one. */
  result() {
    return this.#running ?? this.#run();
  }

  async view() {
    const element = h(".stack.reading");
    const again = action("button", "Verify again", async () => draw(await this.#run()));
    const result = h(".stack");
    const draw = ({ error, report, time }) => fill(result, error ? failure(error) : reportView(report, time));
    draw(await this.#run());
    const limit = "This reads the database alone. To catch a rewritten chain, a cut tail or a missing branch, verify against a seal: ";
    return { element: fill(element, result, h("p.muted", limit, h("code", "turnstore verify --seal FILE")), h("", again)) };
  }

  /** It outlives the view that asked, since the badge is on every view. Only the newest run counts for the badge. */
  #run() {
    const events = this.#events;
    const run = connect(new AbortController().signal)
      .verify(this.conversation)
      .then((report) => ({ report, events, time: new Date().toISOString() }), (error) => ({ error }))
      .then((latest) => {
        if (run === this.#running) [this.#latest, this.#running] = [latest, undefined];
        this.#label();
        return latest;
      });
    this.#running = run;
    this.#label();
    return run;
  }

  #label() {
    const [text, tone] = this.#state();
    this.badge.ariaBusy = this.#running ? "true" : null;
    if (this.badge.textContent !== text) fill(this.badge, badge(text, tone));
  }

  #state() {
    const { report, events, time } = this.#latest ?? {};
    if (!report) return [this.#running ? "Verifying…" : "Not verified"];
    if (!report.ok) return [counted(report.problems.length, "problem"), "bad"];
    if (events !== this.#events) return ["Changed since verified"];
    return [events <= AT_ONCE ? "✓ Verified" : `Verified ${moment(time)}`, "good"];
  }
}

function reportView({ ok, branches, events, requests, problems, erasures }, checked) {
  const place = ({ branch, point, message }) =>
    branch && h("a.one-line", { href: link("transcript", { branch, at: message ?? point }) }, point ? `${branch}, point ${number(message ?? point)}` : branch);
  const section = (title, items, columns) =>
    items.length > 0 &&
    h(
      "section.stack.tight",
      h("h2", title),
      table([["Where", null, place], ...columns], items.slice(0, LISTED)),
      items.length > LISTED && h("p.small.muted", `And ${number(items.length - LISTED)} more.`),
    );
  return [
    ok
      ? banner("good", "The conversation is intact", h("p", "Every hash chain and fork link holds, and every request that was not erased replays to its digest."))
      : banner("bad", "The conversation is damaged", h("p", `Verification found ${counted(problems.length, "problem")}.`)),
    facts([["Branches", number(branches)], ["Events", number(events)], ["Requests proved", number(requests)], ["Checked", time(checked)]], ["large", "card", "padded"]),
    section("Problems", problems, [["What", "wide", (problem) => problem.what]]),
    section("Erasures on record", erasures, [
      ["Action", null, (erasure) => badge(erasure.action)],
      ["Reason", "wide", (erasure) => erasure.reason],
      ["Events", "number", (erasure) => number(erasure.events)],
      ["When", ["number", "muted"], (erasure) => time(erasure.time)],
    ]),
  ];
}
