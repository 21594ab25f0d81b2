// Turns the Plan view's address into requests. Amounts go as they were typed, and the service judges them.

import { versionOf } from "../verdict.js";

/** @import { Fleet } from "../types.js" */

/** @typedef {{ cluster: string } | { pool: string }} Target */

export const DEFAULT_LIMIT = 10_000;

/**
 * @param {Fleet} fleet
 * @param {URLSearchParams} params
 */
export function scopeOf({ pools }, params) {
  const cluster = params.get("cluster");
  const pool = params.get("pool") ?? pools.find(({ clusters }) => clusters.length)?.name ?? "default";
  const clusters = pools
    .flatMap((each) => each.clusters)
    .filter((each) => (cluster === null ? each.pool === pool : each.name === cluster));
  /** @type {Target} */
  const target = cluster === null ? { pool } : { cluster };
  const own = pools.find(({ name }) => name === clusters.at(0)?.pool);
  return { target, clusters, pool: own, version: clusters.map(versionOf).join() };
}

/**
 * @param {URLSearchParams} params
 * @param {"size" | "min" | "step"} kind
 */
export function amountsIn(params, kind) {
  const entries = [...params].filter(([key]) => key.startsWith(`${kind}.`));
  return Object.fromEntries(entries.map(([key, value]) => [key.slice(kind.length + 1), value]));
}

/**
 * @param {URLSearchParams} params
 * @param {string} key Of a list with commas.
 */
export function termsOf(params, key) {
  return (params.get(key) ?? "")
    .split(",")
    .map((term) => term.trim())
    .filter(Boolean);
}

/**
 * @param {URLSearchParams} params
 * @returns {object | undefined} Nothing, if the text is no JSON object.
 */
export function moreRules(params) {
  try {
    const rules = JSON.parse(params.get("rules") ?? "{}");
    return rules instanceof Object && !Array.isArray(rules) ? rules : undefined;
  } catch {
    return undefined;
  }
}

/** @param {string} term As `kubectl taint` writes it: `key=value:Effect`. Only the key is needed, and `*` is any. */
function toleration(term) {
  const [, key, value, effect] = /^(.*?)(?:\s*=\s*(.*?))?(?::(\w+))?$/s.exec(term) ?? [];
  return { key: key === "*" ? undefined : key, operator: value === undefined ? "Exists" : "Equal", value, effect };
}

/**
 * @param {URLSearchParams} params
 * @param {Target} target
 */
function sharedParts(params, target) {
  const labels = termsOf(params, "selector").map((term) => term.split(/\s*=\s*(.*)/s, 2));
  return {
    request: {
      ...target,
      queue: params.get("queue"),
      strategy: params.get("strategy"),
      ignoreFailover: params.has("ignoreFailover"),
    },
    workload: {
      resources: amountsIn(params, "size"),
      recovery: params.get("recovery"),
      nodeSelector: Object.fromEntries(labels),
      tolerations: termsOf(params, "tolerations").map(toleration),
      nodes: params.has("nodes") ? termsOf(params, "nodes") : undefined,
      priority: params.has("priority") ? Number(params.get("priority")) : undefined,
      preemptible: params.has("preemptible") || undefined,
      queue: params.get("queue"),
      ...moreRules(params),
    },
  };
}

/**
 * @param {URLSearchParams} params
 * @param {Target} target
 */
export function forecastRequest(params, target) {
  const { request, workload } = sharedParts(params, target);
  const tiered = params.has("tiered") ? { min: amountsIn(params, "min"), step: amountsIn(params, "step") } : null;
  return { ...request, workload, tiered, limit: Number(params.get("limit")) || DEFAULT_LIMIT };
}

/**
 * @param {URLSearchParams} params
 * @param {Target} target
 */
export function dryRunRequest(params, target) {
  const { request, workload } = sharedParts(params, target);
  const workloads = [{ name: "dry-run", ...workload, count: Number(params.get("count") ?? 1) }];
  return { ...request, preempt: params.has("preempt"), workloads };
}
