// Who talks to us, and whom we talk to. A band is as wide as its share of the messages.

import { svg } from "./dom.js";
import { counted, link, number } from "./parts.js";

const [WIDTH, LABEL, HUB, GAP, ROW, BANDS, THICKNESS] = [1120, 230, 150, 6, 17, 7, 104];
const short = (name, length) => (name.length > length ? `${name.slice(0, length - 1)}…` : name);
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** The busiest peers, and one band for all the rest. */
function flows(peers, field) {
  const all = peers.filter((peer) => peer[field]).map((peer) => ({ peer: peer.name, count: peer[field] }));
  all.sort((a, b) => b.count - a.count);
  if (all.length <= BANDS) return all;
  const rest = all.splice(BANDS - 1);
  return [...all, { others: rest.length, count: sum(rest.map((flow) => flow.count)) }];
}

function side(list, direction, scale) {
  const sign = direction === "in" ? -1 : 1;
  const [outer, inner] = [sign * (WIDTH / 2 - LABEL), (sign * HUB) / 2];
  const middle = (outer + inner) / 2;
  const widths = list.map((flow) => Math.max(1.5, flow.count * scale));
  const rows = widths.map((width) => Math.max(ROW, width) + GAP);
  let [rowTop, hubTop] = [-sum(rows) / 2, -sum(widths) / 2];
  const bands = list.map((flow, index) => {
    const [width, y] = [widths[index], rowTop + rows[index] / 2];
    const [a, b, c, d] = [y - width / 2, hubTop, hubTop + width, y + width / 2];
    rowTop += rows[index];
    hubTop += width;
    const name = flow.peer ?? counted(flow.others, "other");
    return svg(
      flow.peer ? "a" : "g",
      { class: `band ${direction}`, href: flow.peer && link("threads", { peer: flow.peer }) },
      svg("title", {}, `${counted(flow.count, "message")} ${sign < 0 ? "from" : "to"} ${name}`),
      svg("path", {
        d: `M${outer} ${a}C${middle} ${a} ${middle} ${b} ${inner} ${b}V${c}C${middle} ${c} ${middle} ${d} ${outer} ${d}Z`,
      }),
      svg("rect", { x: outer - 2, y: a, width: 4, height: width }),
      svg(
        "text",
        { x: outer + sign * 12, y, "text-anchor": sign < 0 ? "end" : "start" },
        short(name, 18),
        svg("tspan", { dx: 8 }, number(flow.count)),
      ),
    );
  });
  return { bands, height: sum(rows) };
}

export function traffic(ownName, peers) {
  const [received, sent] = ["received", "sent"].map((field) => sum(peers.map((peer) => peer[field])));
  const scale = THICKNESS / Math.max(received, sent);
  const sides = [side(flows(peers, "received"), "in", scale), side(flows(peers, "sent"), "out", scale)];
  const hub = THICKNESS + 20;
  const height = Math.max(hub, ...sides.map((each) => each.height)) + 8;
  return svg(
    "svg",
    { class: "traffic", viewBox: `${-WIDTH / 2} ${-height / 2} ${WIDTH} ${height}`, "aria-label": "Traffic" },
    sides.flatMap((each) => each.bands),
    svg("rect", { class: "hub", x: -HUB / 2, y: -hub / 2, width: HUB, height: hub, rx: 10 }),
    svg("text", { class: "own", y: -22 }, short(ownName, 13)),
    svg("text", { class: "total in", y: 6 }, `→ ${number(received)} in`),
    svg("text", { class: "total out", y: 26 }, `${number(sent)} out →`),
  );
}
