// Turns the Plan view's address into requests. Amounts go as they were typed, and the service judges them.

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
  return { target, clusters, revision: clusters.at(0)?.revision ?? 0 };
}

/**
 * @param {URLSearchParams} params
 * @param {"size" | "min" | "step"} kind
 */
export function amountsIn(params, kind) {
  const entries = [...params].filter(([key]) => key.startsWith(`${kind}.`));
  return Object.fromEntries(entries.map(([key, value]) => [key.slice(kind.length + 1), value]));
}

/** @param {URLSearchParams} params */
function selectorTerms(params) {
  return (params.get("selector") ?? "")
    .split(",")
    .map((term) => term.trim())
    .filter(Boolean);
}

/** @param {URLSearchParams} params */
export function mistakeIn(params) {
  const isEmpty = (/** @type {"size" | "min" | "step"} */ kind) => !Object.keys(amountsIn(params, kind)).length;
  const stray = selectorTerms(params).find((term) => term.indexOf("=") < 1);
  if (stray) return `Write the label “${stray}” as key=value.`;
  if (isEmpty("size")) return "Give the workload an amount of at least one resource, such as 2, 500m or 8Gi.";
  if (params.get("ask") === "forecast" && params.has("tiered") && isEmpty("min") && isEmpty("step")) {
    return "Give the smallest size of at least one resource.";
  }
  return undefined;
}

/**
 * @param {URLSearchParams} params
 * @param {Target} target
 */
function sharedParts(params, target) {
  const labels = selectorTerms(params).map((term) => term.split(/\s*=\s*(.*)/s, 2));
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
  return { ...request, workloads: [{ ...workload, name: "dry-run", count: Number(params.get("count") ?? 1) }] };
}
