// The parts of the API's replies that the dashboard reads. Only the type checker loads this file.

/** @typedef {Record<string, string>} Resources */

/** @typedef {{ capacity: Resources, allocated: Resources, loadLine: Resources }} Load */

/** @typedef {Load & { pools: Pool[] }} Fleet */

/** @typedef {Load & { name: string, revision: number, clusters: Cluster[], queues: Queue[] }} Pool */

/**
 * @typedef {Load & {
 *   name: string, pool: string, revision: number, stale: boolean, reportedAt: string, reportAgeSeconds: number,
 *   failureDomain: string, nodeCount: number, workloadCount: number, uncoveredCount: number, warnings?: string[],
 *   verdict: string, summary: string,
 * }} Cluster The dashboard adds `warnings`, from the cluster's redundancy.
 */

/**
 * @typedef {{
 *   name: string, parent: string | null, allocated: Resources, reserved: Resources, used: Resources, max: Resources,
 *   headroom: Resources, weight: number, share: number, fairShare: number,
 * }} Queue
 */

/**
 * @typedef {{
 *   name: string, state: "ready" | "cordoned" | "offline", cordoned: boolean, group: string,
 *   labels: Record<string, string>, taints: { key: string, value?: string, effect?: string }[],
 *   capacity: Resources, limit: Resources, baseline: Resources, workloadTotal: Resources, used: Resources,
 *   free: Resources, failoverReserve: Resources, workloadCount: number, uncoveredCount: number,
 * }} Ledger
 */

/**
 * @typedef {{
 *   name: string, node: string, failoverNode?: string, queue: string, resources: Resources,
 *   recovery: "restart" | "mirrored" | "none", status: "reserved" | "running", covered: boolean,
 * }} Workload
 */

/**
 * @typedef {{
 *   verdict: string, summary: string, uncoveredCount: number, warnings: string[],
 *   uncovered: { workload: string, node?: string, reason: string, detail?: string, resources: Resources }[],
 * }} Redundancy
 */

/** @typedef {{ workload: string, from: string, to: string }} Move */

/**
 * @typedef {{
 *   proven: boolean, moves: Move[], newSecondaries: Move[], stranded: string[], lost: string[],
 *   redundantAfter: boolean,
 * }} Relocation
 */

/** @typedef {{ reason: string, resource?: string, nodes: number, detail: string }} ReasonCount */

/**
 * @typedef {{
 *   status: number, code: string, detail: string, proven?: boolean, reasons?: ReasonCount[], queue?: string,
 *   resource?: string,
 * }} Problem
 */

/**
 * @typedef {{
 *   revision: number, count: number, complete: boolean, tiers: { resources: Resources, count: number }[],
 *   refusal?: Problem, after: { allocated: Resources, loadLine: Resources },
 * }} Forecast
 */

/**
 * @typedef {{
 *   revision: number, warnings: string[],
 *   placements: { workload: string, cluster: string, node: string, failoverNode?: string }[],
 * }} DryRun
 */

/** @typedef {{ time: string, queues: { name: string, allocated: Resources, used: Resources }[] }} Sample */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Page
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(signal: AbortSignal) => Promise<void>} load Fetches what the whole view needs, at every refresh.
 * @property {() => void} render Draws what was loaded, for the present address.
 * @property {() => void} [close]
 */

export {};
