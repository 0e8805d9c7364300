// Starting a thread.

import { get } from "../api.js";
import { composer } from "../compose.js";
import { el, sync } from "../dom.js";
import { link } from "../parts.js";

export function open() {
  const names = el("datalist", { id: "names" });
  const to = el("input", { name: "to", list: "names", required: true, placeholder: "To", "aria-label": "To", autocomplete: "off" });
  const sent = ({ root }) => (location.hash = link("threads", { root }));
  const heading = el("h2");

  async function load(params, status) {
    const peers = await get("peers");
    return () => {
      heading.textContent = `New message from ${status.name}`;
      sync(names, peers.map((peer) => peer.name), (value) => el("option", { value }));
      to.value ||= params.to ?? (peers.length === 1 ? peers[0].name : "");
    };
  }

  const form = composer({ key: "new", placeholder: "Message", sent }, to, names);
  return { node: el("div.page.narrow", {}, heading, el("div.panel", {}, form)), load };
}
