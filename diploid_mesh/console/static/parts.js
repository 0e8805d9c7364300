// Small pieces that several views use.

import { query } from "./api.js";
import { el, sync } from "./dom.js";

export const link = (view, values = {}) => `#/${view}${query(values)}`;
export const number = (value) => value.toLocaleString();
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const empty = (title, ...advice) => el("div.empty", {}, el("b", {}, title), el("p", {}, advice));

const STATUSES = {
  pending: ["busy", "Waits for the agent"],
  reserved: ["busy", "A waiting call is about to take it"],
  running: ["busy", "The agent is working on it"],
  queued: ["busy", "On disk, and retried until it arrives"],
  held: ["warn", "Waits for you to release it"],
  failed: ["bad", "Given up"],
  done: ["good", "The agent has handled it"],
  delivered: ["good", "The peer has accepted it"],
  recorded: ["plain", "A delivery notice; it wakes no one"],
  cancelled: ["plain", "Withdrawn by the operator"],
};

export const isOpen = (status) => !["good", "plain"].includes(STATUSES[status][0]);

export function badge(status, label = status) {
  const [tone, meaning] = STATUSES[status];
  return el(`span.badge.${tone}`, { title: meaning }, label);
}

export function time(seconds) {
  const date = new Date(seconds * 1000);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const shown = date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  return el("time", { datetime: date.toISOString(), title: date.toLocaleString() }, shown);
}

let toastTimer;

export function toast(text, isBad = false) {
  const node = document.getElementById("toast");
  Object.assign(node, { textContent: text, className: isBad ? "bad" : "", hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (node.hidden = true), isBad ? 12000 : 4000);
}

/** Runs `work` with `control` disabled, so that a double click acts once. */
export async function acting(control, work) {
  control.disabled = true;
  try {
    await work();
  } catch (error) {
    toast(error.message, true);
  } finally {
    control.disabled = false;
  }
}

export function button(selector, label, work) {
  return el(selector, { type: "button", click: (event) => acting(event.currentTarget, work) }, label);
}

export function report({ status, error, note }) {
  toast([`Message ${status}.`, error, note].filter(Boolean).join(" "), Boolean(error));
}

export function choice(attributes, options, chosen) {
  const option = ([value, label]) => el("option", { value, selected: value === chosen }, label);
  return el("select", attributes, Object.entries(options).map(option));
}

/** A list that shows one page. `at(before)` is the address of another. */
export function pagedList(build, nothing, at) {
  const [rows, pager] = [el("div.rows"), el("div.pager")];
  function show({ items, older }, before) {
    if (items.length) sync(rows, items, build);
    else rows.replaceChildren(nothing);
    const links = [before && ["← Newest", at(null)], older && ["Older →", at(older)]];
    sync(pager, links.filter(Boolean), ([label, href]) => el("a", { href }, label));
  }
  return { rows, pager, show };
}
