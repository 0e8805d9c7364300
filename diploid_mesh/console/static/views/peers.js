// The start page: totals, the traffic picture, and each peer's health.

import { get, post } from "../api.js";
import { el, sync } from "../dom.js";
import { acting, button, choice, counted, empty, link, number, time, toast } from "../parts.js";
import { traffic } from "../traffic.js";

const ROWS = 50;
const POLICIES = { allow: "Allow", hold: "Hold", block: "Block" };
const COLUMNS = ["Peer", "Health", "Last contact", "Inbox", "Outbox", "Key fingerprint", "Policy"];

function health(peer) {
  if (peer.problem) return ["bad", "Failing"];
  if (peer.policy === "block") return ["plain", "Blocked"];
  if (peer.held) return ["warn", `${number(peer.held)} held`];
  return peer.last_contact ? ["good", "OK"] : ["plain", "No contact yet"];
}

const urgency = (peer) => (peer.problem ? 2 : peer.held ? 1 : 0);
const amount = (value) => el(value ? "td.amount" : "td.amount.faint", {}, number(value));

function policy(peer) {
  const change = ({ target }) =>
    acting(target, async () => {
      const wanted = target.value;
      target.value = peer.policy; // Until the store says otherwise.
      const { held } = await post("policy", { peer: peer.name, policy: wanted });
      toast(`${peer.name}: ${wanted}.${held ? ` ${counted(held, "message")} held.` : ""}`);
    });
  return choice({ "aria-label": `Policy for ${peer.name}`, change }, POLICIES, peer.policy);
}

function row(peer) {
  const [tone, label] = health(peer);
  const releaseAll = async () => {
    const { released } = await post("release", { peer: peer.name });
    toast(`Released ${counted(released, "message")}.`);
  };
  return el(
    "tr",
    {},
    el(
      "td.who",
      {},
      el("a", { href: link("threads", { peer: peer.name }), title: peer.url }, peer.name),
      el("div.faint.clip", { title: peer.description }, peer.description || peer.role),
    ),
    el(
      "td.health",
      {},
      el(`span.dot.${tone}`, {}, label),
      peer.held > 0 && button("button.quiet", "Release all", releaseAll),
      peer.problem && el("div.problem", {}, peer.problem),
    ),
    el("td", {}, peer.last_contact ? time(peer.last_contact) : el("span.faint", {}, "never")),
    amount(peer.backlog),
    amount(peer.queued),
    el("td", {}, el("code.key", {}, peer.fingerprint)),
    el("td", {}, policy(peer)),
  );
}

function tile([label, count, tone, status]) {
  const href = link("attention", { status });
  return el(`a.tile.${count ? tone : "plain"}`, { href }, el("b", {}, number(count)), label);
}

export function open() {
  let peers = [];
  const [tiles, picture, rows, note] = [el("div.tiles"), el("div"), el("tbody"), el("div.pager")];
  const ownKey = el("code.faint");
  const filter = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter peers", input: list });
  const heads = COLUMNS.map((name) => el(name.endsWith("box") ? "th.amount" : "th", {}, name));
  const table = el("table", {}, el("thead", {}, el("tr", {}, heads)), rows);
  const none = empty(
    "No peers yet",
    ...["Run ", el("code", {}, "diploid-mesh invite"), " here, and "],
    ...[el("code", {}, "diploid-mesh join CODE"), " on the other side."],
  );

  function list() {
    const wanted = filter.value.trim().toLowerCase();
    const found = peers.filter((peer) => `${peer.name} ${peer.role} ${peer.description}`.toLowerCase().includes(wanted));
    // Redrawing a busy peer's row would close its policy menu under the pointer.
    if (!(CSS.supports("selector(:open)") && rows.querySelector(":open"))) sync(rows, found.slice(0, ROWS), row);
    const shown = Math.min(ROWS, found.length);
    note.textContent = shown < peers.length ? `${shown} of ${counted(peers.length, "peer")}; filter to see others.` : "";
    table.hidden = filter.hidden = !peers.length;
    none.hidden = !table.hidden;
  }

  async function load(_, status) {
    const found = await get("peers");
    return () => {
      peers = found.sort((a, b) => urgency(b) - urgency(a));
      ownKey.textContent = `Our key: ${status.fingerprint}`;
      const totals = [
        ["running", status.running, "busy", "running"],
        ["waiting for the agent", status.pending, "busy", "pending"],
        ["waiting for a peer", status.queued, "busy", "queued"],
        ["held for you", status.held, "warn", "held"],
        ["failed", status.failed, "bad", "failed"],
      ];
      sync(tiles, totals, tile);
      sync(picture, [peers.map(({ received, sent, name }) => ({ received, sent, name }))], (counts) =>
        counts.some((peer) => peer.received || peer.sent)
          ? traffic(status.name, counts)
          : empty("No traffic yet", "This will show who talks to whom, and how much."),
      );
      list();
    };
  }

  const node = el(
    "div.page",
    {},
    tiles,
    el("section.panel", {}, el("div.line.head", {}, el("h2", {}, "Traffic"), ownKey), picture),
    el("section.panel", {}, el("div.line.head", {}, el("h2", {}, "Peers"), filter), table, none, note),
  );
  return { node, load };
}
