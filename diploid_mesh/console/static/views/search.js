// Messages that contain a text.

import { get } from "../api.js";
import { el } from "../dom.js";
import { linkedCard } from "../message.js";
import { empty, link, pagedList } from "../parts.js";

export function open() {
  let text;
  const heading = el("h2.clip");
  const nothing = empty("Nothing matches", "Search looks for exactly this text in bodies and errors, and at the start of ids.");
  const list = pagedList(linkedCard, nothing, (before) => link("search", { text, before }));

  async function load(params) {
    const page = params.text ? await get("search", params) : { items: [] };
    return () => {
      text = params.text ?? "";
      heading.textContent = `Messages with “${text}”`;
      list.show(page, params.before);
    };
  }

  return { node: el("div.page.narrow", {}, heading, list.rows, list.pager), load };
}
