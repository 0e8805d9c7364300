// One message, with what became of it and what can be done about it.

import { get, post } from "./api.js";
import { el } from "./dom.js";
import { badge, button, counted, link, report, time } from "./parts.js";

const OFFERS = {
  release: ["button.primary", "Release"],
  retry: ["button", "Retry"],
  cancel: ["button", "Cancel"],
};
const REPLIES = { yes: "wants an answer", no: "no answer needed", end: "ends the thread" };

function body(message) {
  const text = el("div.body", { dir: "auto" }, message.body);
  const more = button("button.quiet", `Show all ${counted(message.size, "byte")}`, async () => {
    text.textContent = (await get(`messages/${message.seq}`)).body;
    more.remove();
  });
  const pairs = message.decoded.flatMap(([label, value]) => [el("dt", {}, label), el(`dd.${label}`, {}, value)]);
  return [text, message.cut && more, pairs.length > 0 && el("dl.decoded", {}, pairs)];
}

function offer(message, name) {
  return button(...OFFERS[name], async () => report(await post(`messages/${message.seq}/${name}`)));
}

export function card(message, ...extras) {
  const facts = [
    ...(message.kind === "dsn" ? ["delivery notice"] : [message.action, REPLIES[message.reply]]),
    message.session && `session ${message.session}`,
    message.attempts && counted(message.attempts, "attempt"),
  ];
  return el(
    `article.message.${message.direction}.${message.kind === "dsn" ? "notice" : message.status}`,
    {},
    el(
      "div.line",
      {},
      el("span.way", {}, message.direction === "in" ? "from" : "to"),
      el("b.clip", {}, message.peer),
      badge(message.status),
      time(message.created_at),
    ),
    body(message),
    message.error && el("div.error", {}, message.error),
    el(
      "div.line.foot",
      {},
      el("span", {}, facts.filter(Boolean).join(" · ")),
      el("code.id", { title: message.id }, message.id),
      el("span.buttons", {}, extras, message.offers.map((name) => offer(message, name))),
    ),
  );
}

/** For lists that mix threads. */
export function linkedCard(message) {
  return card(message, el("a", { href: link("threads", { root: message.root }) }, "Thread"));
}
