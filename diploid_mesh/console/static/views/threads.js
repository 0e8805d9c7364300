// The list of threads, and one of them as a conversation.

import { get } from "../api.js";
import { composer } from "../compose.js";
import { el, sync } from "../dom.js";
import { card } from "../message.js";
import { badge, counted, empty, isOpen, link, pagedList, time } from "../parts.js";

function row(thread) {
  const statuses = Object.entries(thread.statuses);
  return el(
    "a.thread",
    { href: thread.href, "aria-current": thread.chosen && "true" },
    el(
      "div.line",
      {},
      el("b.clip", {}, thread.peer),
      el("span.faint", {}, counted(statuses.reduce((total, [, count]) => total + count, 0), "message")),
      statuses.filter(([status]) => isOpen(status)).map(([status]) => badge(status)),
      time(thread.at),
    ),
    el("div.clip.subject", {}, thread.subject),
  );
}

export function open() {
  let params = {};
  let shown = null;
  let target = null;
  const here = (changes) => link("threads", { ...params, ...changes });
  const threads = pagedList(
    row,
    empty("No threads yet", el("a", { href: link("send") }, "Send a message"), " to start one."),
    (before) => here({ before }),
  );
  const talk = pagedList(card, empty("Nothing to show", "Choose a thread, and it appears here."), (upto) => here({ upto }));
  const [heading, reply] = [el("div"), el("div.reply")];
  const scroller = el("div.scroll", {}, talk.pager, talk.rows);

  function showReply(root, messages) {
    const last = messages.findLast((message) => message.kind === "message");
    target = last && { to: last.peer, ref: last.id };
    const ended = messages.some((message) => message.reply === "end" && message.kind === "message");
    sync(reply, last ? [[root, last.peer, ended]] : [], () =>
      ended
        ? el("p.faint", {}, "This thread has ended. ", el("a", { href: link("send", { to: last.peer }) }, "Start a new one"))
        : composer({ key: root, placeholder: `Write to ${last.peer} in this thread`, address: () => target }),
    );
  }

  async function load(wanted) {
    const page = await get("threads", { peer: wanted.peer, before: wanted.before });
    const root = Number(wanted.root ?? page.items[0]?.root ?? 0);
    const messages = await get(`threads/${root}`, { before: wanted.upto });
    return () => {
      params = { ...wanted, root: root || null };
      // Or the next new thread would take the place of the one being read.
      if (root && !wanted.root) history.replaceState(null, "", here({}));
      sync(heading, [params.peer ?? null], (peer) =>
        el(
          "div.line.head",
          {},
          el("h2.clip", {}, peer ? `Threads with ${peer}` : "All threads"),
          peer && el("a", { href: link("threads") }, "Show all"),
        ),
      );
      const items = page.items.map((thread) => ({
        ...thread,
        chosen: thread.root === root,
        href: here({ root: thread.root, upto: null }),
      }));
      threads.show({ ...page, items }, params.before);
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
      talk.show({ ...messages, items: messages.items.reverse() }, params.upto);
      showReply(root, params.upto ? [] : messages.items);
      if (atEnd || shown !== `${root} ${params.upto}`) scroller.scrollTop = scroller.scrollHeight;
      shown = `${root} ${params.upto}`;
    };
  }

  const node = el(
    "div.split",
    {},
    el("aside", {}, heading, el("div.scroll", {}, threads.rows, threads.pager)),
    el("section.talk", {}, scroller, reply),
  );
  return { node, load };
}
