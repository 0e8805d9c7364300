// Messages that have not reached their end, by status.

import { get } from "../api.js";
import { el, sync } from "../dom.js";
import { linkedCard } from "../message.js";
import { empty, link, number, pagedList } from "../parts.js";

const KINDS = new Map([
  ["held", ["Held", "Nothing is held", "Messages from a peer whose policy is Hold wait here for you."]],
  ["failed", ["Failed", "Nothing has failed", "Messages that were given up appear here, with the reason."]],
  ["queued", ["Outbox", "The outbox is empty", "Messages wait here while their peer is out of reach."]],
  ["pending", ["Pending", "Nothing waits", "Messages wait here until the agent is free."]],
  ["running", ["Running", "No turn is running", "Messages are here while the agent works on them."]],
]);

export function open() {
  let status;
  let newestShown = 0;
  const [tabs, nothing] = [el("nav.segments", { "aria-label": "Status" }), el("div.panel")];
  const list = pagedList(linkedCard, nothing, (before) => link("attention", { status, before }));

  async function load(params, totals) {
    const pressing = totals.failed && !totals.held ? "failed" : "held";
    const wanted = KINDS.has(params.status) ? params.status : (status ?? pressing);
    const page = await get("messages", { status: wanted, before: params.before });
    return () => {
      status = wanted;
      sync(tabs, [...KINDS.keys()].map((name) => [name, totals[name], name === status]), ([name, count, chosen]) =>
        el(
          "a",
          { href: link("attention", { status: name }), "aria-current": chosen && "true" },
          KINDS.get(name)[0],
          count > 0 && el("span.faint", {}, number(count)),
        ),
      );
      nothing.replaceChildren(empty(...KINDS.get(status).slice(1)));
      // A new message must not slide under a pointer that is about to press Release.
      const aiming = list.rows.querySelector("button:hover");
      const older = page.items.filter((message) => message.seq <= newestShown);
      const items = aiming && older.length ? older : page.items;
      newestShown = items[0]?.seq ?? 0;
      list.show({ ...page, items }, params.before);
    };
  }

  return { node: el("div.page.narrow", {}, tabs, list.rows, list.pager), load };
}
