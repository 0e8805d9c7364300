// Shared memory: who we are coupled with, and what we and they remember.

import { get, post } from "../api.js";
import { el, sync } from "../dom.js";
import { button, counted, empty, link, time } from "../parts.js";

const TONES = { aligned: "good", guarded: "plain", rejected: "bad" };

const forget = ({ key }) => post("memory/forget", { key });

function card(entry, us) {
  return el(
    "article.message.in",
    {},
    el(
      "div.line",
      {},
      el("b", {}, entry.source),
      el("span.faint", {}, entry.key),
      entry.private && el("span.badge.plain", {}, "private"),
      time(entry.time),
    ),
    el("div.body", { dir: "auto" }, entry.content),
    el(
      "div.line.foot",
      {},
      entry.tags.map((tag) => el("span.faint", {}, `#${tag}`)),
      el("span.buttons", {}, entry.source === us && button("button", "Forget", () => forget(entry))),
    ),
  );
}

export function open() {
  const box = el("input", { type: "search", placeholder: "Recall…", "aria-label": "Recall" });
  const submit = (event) => {
    event.preventDefault();
    location.hash = link("memory", { query: box.value });
  };
  const [summary, partners, rows] = [el("div.faint"), el("div.partners"), el("div.recalled")];
  const nothing = el("div.panel");

  async function load(params, status) {
    const found = await get("memory", { query: params.query });
    return () => {
      const total = Object.values(status.memories ?? {}).reduce((sum, count) => sum + count, 0);
      const coherence = status.coherence === null ? "" : ` · coherence ${status.coherence}`;
      summary.textContent = found.enabled ? counted(total, "item") + coherence : "";
      sync(partners, found.partners ?? [], ({ name, level, drift }) =>
        el(`span.badge.${TONES[level]}`, {}, `${name}: ${level}${drift === null ? "" : `, drift ${drift}`}`),
      );
      sync(rows, found.entries ?? [], (entry) => card(entry, status.name));
      nothing.hidden = found.entries?.length > 0;
      nothing.replaceChildren(
        found.enabled
          ? empty("Nothing to recall", "What this agent and its coupled peers remember appears here.")
          : empty("Shared memory is off", "Set memory.enabled for the peer and for the console."),
      );
    };
  }

  return { node: el("div.page.narrow", {}, el("form.recall", { submit }, box), summary, partners, rows, nothing), load };
}
