// What stands in for a view of a branch that was deleted, or whose log is damaged.

import { h } from "../dom.js";
import { counted, moment, number } from "../format.js";
import { banner, linkButton } from "../parts/widgets.js";
import { link } from "../routes.js";

export async function deletedView(api, branch, params, frame) {
  const { report } = await frame.verification.result();
  const record = report?.erasures.findLast((erasure) => erasure.branch === branch.id && erasure.action === "delete");
  const survivor = frame.nodes.find((node) => !node.deleted);
  const element = h(
    ".stack.reading",
    banner(
      "warn",
      "This branch was deleted",
      record && h("p", `Its deletion (${moment(record.time)}) destroyed the content of ${counted(record.events, "event")}.`),
      record?.reason && h("p", `The reason given: ${record.reason}`),
      h("p", "What other branches inherit from it can still be read on those."),
    ),
    h(".row", survivor && linkButton("Open a surviving branch", link("transcript", { branch: survivor.id })), reportLink(branch)),
  );
  return { element };
}

/** `at` is the point that a link named. */
export function damagedView(error, branch, at) {
  const explanation = banner(
    "bad",
    at === undefined ? "This page cannot be shown" : `The log cannot be read around point ${number(at)}`,
    h("p", error.message),
    h("p", "The database no longer holds what was written there. Nothing that fails its check is shown, since it may have been altered."),
    h("p", "To mend it, restore the conversation from a backup or an export."),
  );
  explanation.setAttribute("role", "alert");
  return h(".stack.reading", explanation, h(".row", reportLink(branch)));
}

const reportLink = (branch) => linkButton("See the verification report", link("verification", { branch: branch.id }));
