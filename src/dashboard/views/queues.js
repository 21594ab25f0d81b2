// A pool's tree of queues, and their use over time.

import { addressWith, chosen } from "../address.js";
import { getFleet, waitForFleet } from "../api.js";
import { h, update } from "../dom.js";
import {
  amountOf,
  byName,
  formatNumber,
  formatPercent,
  formatResource,
  formatSize,
  own,
  resourceNames,
} from "../format.js";
import { legend } from "../load-bars.js";
import { Question } from "../question.js";
import { conditionsOf } from "../verdict.js";
import { addressMenu, emptyState, noClustersYet, note, table, warningList, whenAnswered } from "../widgets.js";
import { QueueHistory } from "./history.js";
import { fetchLine, lineTable } from "./line.js";

/** @import { Allocation, Pool, Queue, View } from "../types.js" */

const HEADINGS = [
  "Queue",
  "#Allocated",
  "#Used",
  "#Guarantee",
  "#Quota",
  "#Headroom",
  "#Waiting",
  "#Weight",
  "Share against fair share",
];
const NEAR_QUOTA = 0.8;
const LINE_REST_MS = 5000;

/** @returns {View} */
export function queuesView() {
  const tree = h("div", { class: "stack" });
  const history = new QueueHistory(render);
  /** @type {Pool[]} */
  let pools = [];
  let revision = 0;
  /** @type {Question<Allocation[]>} */
  const line = new Question(render, LINE_REST_MS);

  /** @param {Pool} pool */
  function lineCard({ name, revision, queues }) {
    const selected = queues.find(
      (queue) => queue.name === chosen("queue") && !queues.some(({ parent }) => parent === queue.name),
    );
    const total = (selected ? [selected] : queues.filter(({ parent }) => parent === null)).reduce(
      (sum, { waiting }) => sum + waiting,
      0,
    );
    if (!total) return undefined;
    const answer = line.ask([name, selected?.name], String(revision), (signal) =>
      fetchLine(name, selected?.name, signal),
    );
    return h(
      "section",
      { class: "card" },
      h("h2", {}, "Waiting for room"),
      whenAnswered(answer, (items) => [lineTable(items, total)]),
    );
  }

  function render() {
    const wanted = chosen("pool");
    const pool = wanted === undefined ? pools.at(0) : pools.find(({ name }) => name === wanted);
    const resources = pool
      ? resourceNames([pool.capacity, ...pool.queues.flatMap((queue) => [queue.allocated, queue.max])])
      : [];
    const resource = resources.find((name) => name === chosen("resource")) ?? resources.at(0) ?? "cpu";
    const menus = h(
      "div",
      { class: "controls" },
      pools.length > 0 &&
        addressMenu(
          "Pool",
          "pool",
          pools.map(({ name }) => [name, name]),
          pool?.name,
        ),
      resources.length > 0 &&
        addressMenu(
          "Resource",
          "resource",
          resources.map((name) => [name, name]),
          resource,
        ),
    );
    const heading = h("header", { class: "heading" }, h("h1", {}, "Queues"), menus);
    update(tree, heading, pools.length ? queueCard(pool, resource) : noClustersYet(), pool && lineCard(pool));
    history.element.hidden = !pool?.queues.length || !pool.clusters.length;
    if (pool && !history.element.hidden) history.render(pool, resource);
  }

  return {
    title: "Queues",
    element: h("div", { class: "stack" }, tree, history.element),
    async load(signal) {
      ({ pools, revision } = await getFleet(signal));
    },
    wait: (signal) => waitForFleet(revision, signal),
    render,
    close() {
      history.close();
      line.drop();
    },
  };
}

/**
 * @param {Pool | undefined} pool
 * @param {string} resource
 */
function queueCard(pool, resource) {
  if (!pool)
    return emptyState("There is no such pool", h("p", {}, h("a", { href: "#/queues" }, "Show the first pool")));
  if (!pool.queues.length) {
    const route = h("code", {}, "PUT /v1/pools/{pool}/queues/{queue}");
    return emptyState(
      "No queues yet",
      h("p", {}, "A queue appears when it holds work, or is given a quota with ", route, "."),
    );
  }
  const rows = inTreeOrder(pool.queues).map(({ queue, depth }) => queueRow(queue, depth, resource));
  return h(
    "section",
    { class: "card queues" },
    table(`Queues in ${resource}`, HEADINGS, rows),
    warningList(conditionsOf(pool.clusters)),
    legend([
      ["allocated", "Share of the pool, in the queue's dominant resource"],
      ["line", "Fair share, by weight"],
    ]),
    note(
      `Amounts are of ${resource}, and a parent's include its children's. Used is measured. `,
      "Headroom is what a queue may still take under its own quota, its ancestors' and the pool's load line.",
    ),
  );
}

/** @param {Queue[]} queues */
function inTreeOrder(queues) {
  const names = new Set(queues.map((queue) => queue.name));
  const sorted = queues.toSorted((a, b) => byName(a.name, b.name));
  const children = Map.groupBy(sorted, ({ parent }) => (parent !== null && names.has(parent) ? parent : null));
  /** @type {(parent: string | null, depth: number) => { queue: Queue, depth: number }[]} */
  const below = (parent, depth) =>
    (children.get(parent) ?? []).flatMap((queue) => [{ queue, depth }, ...below(queue.name, depth + 1)]);
  return below(null, 0);
}

/**
 * @param {Queue} queue
 * @param {number} depth
 * @param {string} resource
 */
function queueRow(queue, depth, resource) {
  const link = { href: addressWith({ queue: queue.name }), "aria-current": queue.name === chosen("queue") && "true" };
  const isReserving = amountOf(queue.reserved, resource) > 0;
  const isMeasured = own(queue.used, resource) !== undefined || !amountOf(queue.allocated, resource);
  return [
    h(
      "div",
      { class: depth ? "branch child" : "branch", "--depth": depth },
      h("a", link, queue.name),
      depth > 0 && h("span", { class: "unseen" }, ` in ${queue.parent}`),
      quotaFlags(queue),
      Object.keys(queue.minShortfall).length > 0 &&
        h("small", { class: "flag" }, `Guarantees exceed what there is by ${formatSize(queue.minShortfall)}`),
    ),
    [
      formatResource(queue.allocated, resource),
      isReserving && h("small", {}, `${formatResource(queue.reserved, resource)} reserved`),
    ],
    isMeasured ? formatResource(queue.used, resource) : "not measured",
    own(queue.min, resource) === undefined ? "none" : formatResource(queue.min, resource),
    own(queue.max, resource) === undefined ? "no limit" : formatResource(queue.max, resource),
    formatResource(queue.headroom, resource),
    formatNumber(queue.waiting),
    formatNumber(queue.weight),
    shareBar(queue),
  ];
}

/**
 * Names every resource, as the one that blocks a queue may not be the one on show.
 * @param {Queue} queue
 */
function quotaFlags({ max, allocated }) {
  return resourceNames([max]).flatMap((name) => {
    const [held, most] = [amountOf(allocated, name), amountOf(max, name)];
    if (held >= most) return h("small", { class: "flag" }, `${held > most ? "Over" : "At"} quota in ${name}`);
    return h(
      "small",
      { class: held >= most * NEAR_QUOTA && "near" },
      `${Math.min(Math.round((100 * held) / most), 99)}% of its ${name} quota`,
    );
  });
}

/** @param {Queue} queue */
function shareBar({ share, fairShare }) {
  return h(
    "div",
    { class: "share" },
    h(
      "div",
      { class: "bar", "--allocated": Math.min(share, 1), "--line": fairShare, "--capacity": 1 },
      ["capacity", "allocated", "line"].map((part) => h("i", { class: part })),
    ),
    h(
      "span",
      {},
      h("b", {}, formatPercent(share)),
      ` · ${share > fairShare ? "above" : "within"} its fair ${formatPercent(fairShare)}`,
    ),
  );
}
