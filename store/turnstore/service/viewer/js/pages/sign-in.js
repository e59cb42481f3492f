// Asks for a token, and then shows the page that was wanted.

import { h } from "../dom.js";
import { banner, field, form } from "../parts/widgets.js";
import { reload } from "../routes.js";
import { dropToken, keepToken, token } from "../token.js";

export function signInPage() {
  const refused = token() !== null;
  dropToken();
  const submit = (values) => {
    keepToken(values.token.trim());
    reload();
  };
  const input = { name: "token", type: "password", required: "", pattern: "\\s*[!-~]+\\s*" };
  return form(
    ".sign-in.card.stack",
    submit,
    h("h1", "Sign in"),
    h("p.muted", "Paste the token that ", h("code", "turnstore serve"), " printed. It is kept in this tab only."),
    refused && h("", { role: "alert" }, banner("bad", "The service does not know that token.")),
    h(".fields", field("Token", input), h("button.primary", "Sign in")),
    h("p.small.muted", "If this site has a sign-in of its own, use that, and then reload this page."),
  );
}
