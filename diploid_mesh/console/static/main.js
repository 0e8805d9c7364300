// Routing, the top bar, and keeping the open view up to date.

import { get, Locked, takeToken } from "./api.js";
import { el, sync } from "./dom.js";
import { empty, link, number } from "./parts.js";
import { VIEWS } from "./views.js";

const RETRY_MS = 2000;
const find = (selector) => document.querySelector(selector);
let current = null;
let latestRefresh = 0;

function route() {
  const url = new URL(location.hash.slice(1).replace(/^[/\\]*/, "/"), location.origin);
  const name = url.pathname.slice(1);
  return [VIEWS.has(name) ? name : [...VIEWS.keys()][0], Object.fromEntries(url.searchParams)];
}

function showState(tone, label, problem = "") {
  Object.assign(find("#link"), { className: `dot ${tone}`, textContent: label });
  Object.assign(find("#banner"), { className: tone, textContent: problem, hidden: !problem });
}

function showBar(status, open) {
  find("#name").textContent = status.name;
  document.title = `${status.name} · diploid-mesh`;
  const tabs = [...VIEWS].filter(([, view]) => view.tab && view.applies?.(status) !== false);
  sync(
    find("#tabs"),
    tabs.map(([name, view]) => [name, view.tab, view.count?.(status), name === open]),
    ([name, label, count, isOpen]) =>
      el(
        "a",
        { href: link(name), "aria-current": isOpen && "page" },
        label,
        count > 0 && el("span.badge.warn", {}, number(count)),
      ),
  );
  if (status.served) showState("good", "Live");
  else showState("warn", "Not served", `Nothing receives or retries for ${status.name}. Start diploid-mesh serve.`);
}

function showFailure(error) {
  if (!(error instanceof Locked)) return showState("bad", "Not live", error.message);
  current = null;
  showState("plain", "Locked");
  find("main").replaceChildren(
    empty("This page needs its token", "Open the link that ", el("code", {}, "diploid-mesh console"), " printed."),
  );
}

async function refresh({ asked }) {
  const [name, params] = route();
  const view = VIEWS.get(name);
  if (current?.name !== name) current = { name, ...view.open() };
  const page = current;
  const turn = ++latestRefresh;
  page.stale ||= asked || !view.still || !page.node.isConnected;
  try {
    const status = await get("status");
    const draw = page.stale && (await page.load(params, status));
    if (turn !== latestRefresh) return;
    showBar(status, name);
    if (!page.node.isConnected) find("main").replaceChildren(page.node);
    if (draw) draw();
    page.stale = false;
  } catch (error) {
    if (turn === latestRefresh) showFailure(error);
  }
}

async function follow() {
  let seen = null;
  for (;;) {
    // A browser has six connections for a host, so hidden tabs must not hold one.
    while (document.hidden) await new Promise((shown) => addEventListener("visibilitychange", shown, { once: true }));
    try {
      seen = await get("changes", { seen });
      await refresh({ asked: false });
    } catch (error) {
      seen = null;
      showFailure(error);
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
  }
}

find("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  const target = link("search", { text: event.target.elements.text.value.trim() });
  if (location.hash === target) refresh({ asked: true });
  else location.hash = target;
});
addEventListener("acted", () => refresh({ asked: true }));
addEventListener("hashchange", () => {
  takeToken();
  refresh({ asked: true });
});
takeToken();
follow();
