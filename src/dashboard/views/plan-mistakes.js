// What is wrong with the Plan view's question, and at which field.

import { amountOf, isInBytes, resourceNames } from "../format.js";
import { amountsIn, moreRules, termsOf } from "./plan-request.js";

/** @import { Cluster, Pool, Problem } from "../types.js" */

/** @typedef {{ field: string, message: string }} Mistake */

const MEBIBYTE = 1024 ** 2;
const GIBIBYTE = 1024 ** 3;
/** The API's name for a part of a request, with the field that fills it. Any other part is from `rules`. */
const FIELDS = new Map(
  Object.entries({
    queue: "queue",
    nodeSelector: "selector",
    tolerations: "tolerations",
    nodes: "nodes",
    count: "count",
    limit: "limit",
    priority: "priority",
    recovery: "recovery",
    cluster: "where",
    pool: "where",
    preempt: "preempt",
  }),
);

/**
 * Those that the service would take at their word, and those that make no request at all.
 * @param {URLSearchParams} params
 * @param {Cluster[]} clusters
 * @param {Pool | undefined} pool
 * @returns {Mistake[]}
 */
export function mistakesIn(params, clusters, pool) {
  const isTiered = params.get("ask") === "forecast" && params.has("tiered");
  const kinds = /** @type {("size" | "min" | "step")[]} */ (isTiered ? ["size", "min", "step"] : ["size"]);
  const isEmpty = (/** @type {"size" | "min" | "step"} */ kind) => !Object.keys(amountsIn(params, kind)).length;
  const first = resourceNames(clusters.map(({ capacity }) => capacity))[0] ?? "cpu";
  const stray = termsOf(params, "selector").find((term) => term.indexOf("=") < 1);
  const found = [
    ...kinds.flatMap((kind) =>
      Object.entries(amountsIn(params, kind)).map(([name, text]) => [
        `${kind}.${name}`,
        missingUnit(name, text, clusters),
      ]),
    ),
    [`size.${first}`, isEmpty("size") && "Give an amount of at least one resource, such as 2, 500m or 8Gi."],
    [
      `min.${first}`,
      isTiered && isEmpty("min") && isEmpty("step") && "Give the smallest size of at least one resource.",
    ],
    ["queue", unknownQueue(params.get("queue"), pool)],
    ["selector", stray && `Write the label “${stray}” as key=value.`],
    ["rules", !moreRules(params) && 'Write a JSON object, such as {"antiAffinity": [{"key": "web"}]}.'],
  ];
  return found.flatMap(([field, message]) => (field && message ? [{ field, message }] : []));
}

/**
 * A fleet that counts in small plain numbers means them.
 * @param {string} resource
 * @param {string} text
 * @param {Cluster[]} clusters
 */
function missingUnit(resource, text, clusters) {
  const [, number, suffix] = /^([\d.]+)(m?)$/.exec(text) ?? [];
  const amount = amountOf({ text }, "text");
  const isLarge = isInBytes(resource) && clusters.some(({ capacity }) => amountOf(capacity, resource) >= GIBIBYTE);
  if (!isLarge || !number || !(amount > 0 && amount < MEBIBYTE)) return undefined;
  return `${text} is ${amount} bytes. Did you mean ${number}${suffix || amount > 256 ? "Mi" : "Gi"}?`;
}

/**
 * @param {string | null} queue
 * @param {Pool | undefined} pool
 */
function unknownQueue(queue, pool) {
  const names = pool?.queues.map(({ name }) => name) ?? [];
  if (!pool || queue === null || queue === "default" || names.includes(queue)) return undefined;
  const nearest = names.toSorted((a, b) => likeness(b, queue) - likeness(a, queue))[0];
  const advice =
    nearest && likeness(nearest, queue) > 0.3
      ? `Did you mean ${nearest}?`
      : "Choose one from the list, or leave it empty.";
  return `Pool ${pool.name} has no queue “${queue}”. ${advice}`;
}

/**
 * The share of pairs of neighbouring letters that two names have in common.
 * @param {string} a
 * @param {string} b
 */
function likeness(a, b) {
  const [left, right] = [a, b].map((name) =>
    [...` ${name.toLowerCase()} `].map((letter, index, all) => letter + all[index + 1]).slice(0, -1),
  );
  return (2 * left.filter((pair) => right.includes(pair)).length) / (left.length + right.length);
}

/**
 * @param {Problem} problem
 * @param {URLSearchParams} params
 * @returns {Mistake[]}
 */
export function mistakesFrom({ field: path, detail }, params) {
  if (!path) return [];
  const part = path.replace(/^workload(s\[0\])?\./, "");
  const amount = /^(?:resources|tiered\.(min|step))\.(.+)$/s.exec(part);
  const key = part.split(/[.[]/)[0];
  const own = key === "resources" ? [...params.keys()].find((name) => name.startsWith("size.")) : FIELDS.get(key);
  const field = amount ? `${amount[1] ?? "size"}.${amount[2]}` : (own ?? "rules");
  const [, number, prefix] = (amount && /^([\d.,]+)\s*([kmgtp])i?b?$/i.exec(params.get(field) ?? "")) ?? [];
  const advice =
    number && amount && isInBytes(amount[2])
      ? ` Did you mean ${number.replace(",", ".")}${prefix.toUpperCase()}i?`
      : "";
  const message = field === "rules" ? detail : detail.replace(`${path}: `, "");
  return [{ field, message: message.replace(/(?<![.?])$/, ".") + advice }];
}
