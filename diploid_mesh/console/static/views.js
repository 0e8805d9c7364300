// The views, by their name in the address. The first is the start page.
//
// `open()` returns `{ node, load }`. `load(params, status)` fetches and returns a function that draws, which is
// dropped if the user has moved on. It runs again on each change in the store, unless the view is `still`.
// A view with a `tab` is in the top bar, with `count(status)` beside it, unless `applies(status)` is false.

import * as attention from "./views/attention.js";
import * as memory from "./views/memory.js";
import * as peers from "./views/peers.js";
import * as search from "./views/search.js";
import * as send from "./views/send.js";
import * as threads from "./views/threads.js";

export const VIEWS = new Map([
  ["peers", { tab: "Peers", open: peers.open }],
  ["threads", { tab: "Threads", open: threads.open }],
  ["attention", { tab: "Attention", open: attention.open, count: (status) => status.held + status.failed }],
  ["memory", { tab: "Memory", open: memory.open, applies: (status) => status?.memories != null }],
  ["send", { tab: "Send", open: send.open, still: true }],
  ["search", { open: search.open, still: true }],
]);
