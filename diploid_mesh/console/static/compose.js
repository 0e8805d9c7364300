// The box to send a message.

import { post } from "./api.js";
import { el } from "./dom.js";
import { acting, choice, report } from "./parts.js";

// By box, so that a look at another view loses no text.
const unsent = new Map();

/** `address()` gives the recipient and the `ref`; `sent` gets the result. */
export function composer({ key, placeholder, address, sent }, ...fields) {
  const text = el("textarea", { name: "body", required: true, placeholder, "aria-label": "Message" }, unsent.get(key));
  const send = el("button.primary", { title: "Ctrl+Enter" }, "Send");
  const form = el(
    "form.compose",
    {
      input: () => unsent.set(key, text.value),
      keydown(event) {
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send.click();
      },
      submit(event) {
        event.preventDefault();
        acting(send, async () => {
          const result = await post("send", { ...Object.fromEntries(new FormData(form)), ...address?.() });
          text.value = "";
          unsent.delete(key);
          report(result);
          sent?.(result);
        });
      },
    },
    fields,
    text,
    el(
      "div.line",
      {},
      choice({ name: "action", "aria-label": "Action" }, { do: "Ask it to act", info: "Inform it" }),
      choice({ name: "reply", "aria-label": "Reply" }, { yes: "Want an answer", no: "No answer needed", end: "End the thread" }),
      el("span.buttons", {}, send),
    ),
  );
  return form;
}
