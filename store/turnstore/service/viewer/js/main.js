// Shows the page that the address names.

import { REFUSED, connect } from "./api.js";
import { fill, h, visible } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { Frame, VIEWS } from "./pages/frame.js";
import { listPage } from "./pages/list.js";
import { overviewPage } from "./pages/overview.js";
import { searchPage } from "./pages/search.js";
import { signInPage } from "./pages/sign-in.js";
import { empty, failure, loading } from "./parts/widgets.js";
import { arrive, earlierPlace, leave } from "./place.js";
import { current, go, link, reload } from "./routes.js";
import { offerThemes } from "./theme.js";
import { adoptToken, dropToken, token } from "./token.js";

const PAGES = new Map([
  ["", listPage],
  ["overview", overviewPage],
  ["search", searchPage],
]);

const main = document.querySelector("main");
const search = document.querySelector("#search");
const signOut = document.querySelector("#sign-out");
const frame = new Frame();
let leaving = new AbortController();

async function show() {
  leave();
  adoptToken();
  leaving.abort();
  leaving = new AbortController();
  const api = connect(leaving.signal);
  const { page, params } = current();
  const place = params.follow ? undefined : earlierPlace();
  signOut.hidden = !token();
  search.elements.q.value = (page === "search" && params.q) || "";
  for (const section of document.querySelectorAll(".bar nav a")) section.ariaCurrent = section.hash === link(page) ? "page" : null;
  main.ariaBusy = "true";
  try {
    await (VIEWS.has(page) ? showInFrame(api, page, params, place) : showPage(api, page, params));
    arrive(place);
  } catch (error) {
    if (api.signal.aborted) return;
    fill(main, failurePage(error));
    entitle();
  }
  if (api.signal.aborted) return;
  main.ariaBusy = null;
  if (document.activeElement === document.body) (main.querySelector(".view") ?? main).focus({ preventScroll: true });
}

async function showPage(api, page, params) {
  fill(main, loading());
  const element = await (PAGES.get(page) ?? missingPage)(api, params);
  api.signal.throwIfAborted();
  fill(main, element);
  entitle(element.querySelector("h1")?.textContent);
  scrollTo(0, 0);
}

async function showInFrame(api, page, params, place) {
  if (!frame.element.isConnected) fill(main, loading());
  const branch = await frame.open(api, page, params);
  if (!frame.element.isConnected) fill(main, frame.element);
  entitle(`${branch.name} · ${VIEWS.get(page).title}`);
  scrollTo(0, 0);
  await frame.showView(api, page, params, branch, place);
}

/** The address stays as it is, so that signing in leads back to the same page and place. */
function askToSignIn() {
  if (main.querySelector(".sign-in")) return;
  leave();
  leaving.abort();
  fill(main, signInPage()).querySelector("input").focus();
  main.ariaBusy = null;
  signOut.hidden = true;
  entitle("Sign in");
}

const home = () => h("a", { href: "#/" }, "All conversations");
const missingPage = () => empty("There is no such page", home());
const failurePage = (error) => h(".page.slim.stack", failure(error, reload), h("p", home()));

function entitle(title) {
  document.title = title ? `${visible(title)} · turnstore` : "turnstore";
}

search.addEventListener("submit", (event) => {
  event.preventDefault();
  const { page, params } = current();
  const { q } = search.elements;
  go(q.value.trim() ? "search" : "", { q: q.value.trim(), conversation: page === "search" && params.conversation });
  q.blur();
});
signOut.addEventListener("click", () => {
  dropToken();
  location.reload();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener(REFUSED, askToSignIn);
offerThemes(document.querySelector("#theme"));
listenForKeys();
show();
