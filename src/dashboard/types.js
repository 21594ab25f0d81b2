// The parts of the API's replies that the dashboard reads. Only the type checker loads this file.

/** @typedef {Record<string, string>} Resources */

/** @typedef {{ capacity: Resources, allocated: Resources, loadLine: Resources }} Load */

/**
 * @typedef {{
 *   failoverReserve: Resources, reserveInUse: Resources, preemptible: Resources,
 *   stranded: Record<string, { total: string, slivers: string, outOf: Resources }>,
 * }} Idle
 */

/** @typedef {Load & { revision: number, pools: Pool[] }} Fleet */

/** @typedef {Load & Idle & { name: string, revision: number, clusters: Cluster[], queues: Queue[] }} Pool */

/** @typedef {"down" | "at_risk" | "unknown" | "unchecked" | "likely" | "safe"} VerdictWord */

/**
 * @typedef {Load & Idle & {
 *   name: string, pool: string, revision: number, stale: boolean, reportedAt: string, reportAgeSeconds: number,
 *   failureDomain: string, nodeCount: number, workloadCount: number, uncoveredCount: number, warnings: string[],
 *   verdict: VerdictWord, summary: string, silentNodeCount: number, offlineNodeCount: number, lostCount: number,
 *   pendingCount: number,
 * }} Cluster
 */

/**
 * @typedef {{
 *   name: string, parent: string | null, allocated: Resources, reserved: Resources, used: Resources, max: Resources,
 *   min: Resources, minShortfall: Resources, headroom: Resources, weight: number, share: number, fairShare: number,
 *   waiting: number,
 * }} Queue
 */

/** @typedef {{ id: string, cluster?: string, queue: string, position: number, since: string, lacks?: Problem }} Allocation */

/**
 * @typedef {{
 *   name: string, state: "ready" | "cordoned" | "offline", cordoned: boolean, group: string,
 *   labels: Record<string, string>, taints: { key: string, value?: string, effect?: string }[],
 *   capacity: Resources, limit: Resources, baseline: Resources, workloadTotal: Resources, used: Resources,
 *   free: Resources, failoverReserve: Resources, workloadCount: number, uncoveredCount: number,
 *   domain: string, silent: boolean, reportedAt: string, overcommitted: boolean, devices: Record<string, string[]>,
 * }} Ledger
 */

/**
 * @typedef {{
 *   name: string, node: string, failoverNode?: string, queue: string, resources: Resources, owner?: string,
 *   recovery: "restart" | "mirrored" | "none", status: "reserved" | "running", covered: boolean,
 *   preemptible?: boolean, failureDomain?: string, devices?: Record<string, number[]>,
 *   failoverDevices?: Record<string, number[]>,
 * }} Workload
 */

/** @typedef {{ name: string, replicas: number, minAvailable: number | null, worstCase: number }} Owner */

/** @typedef {{ workload: string, node?: string, reason: string, detail: string, remedy: string, resources: Resources }} Uncovered */

/** @typedef {{ owner: string, workloads: number, domains: string[], why: string, remedy: string }} Risk */

/**
 * @typedef {{
 *   verdict: VerdictWord, summary: string, uncoveredCount: number, uncovered: Uncovered[], risks: Risk[],
 *   atRisk: { domain: string, workloads: string[] }[], offlineNodes: string[], lost: string[], notes: string[],
 * }} Redundancy
 */

/** @typedef {{ workload: string, from: string, to: string, failoverNode?: string }} Move */

/** @typedef {{ moves: Move[], complete: boolean, warnings: string[] }} Proposal */

/**
 * @typedef {Proposal & {
 *   redundantAfter: boolean, minimal: boolean, summary: string, nodes: Ledger[],
 *   add: { count: number, capacity: Resources, labels: Record<string, string> }[],
 *   advice: { workload: string, detail: string }[],
 * }} Repair
 */

/**
 * @typedef {{
 *   waves: { nodes: string[], moves: Move[] }[], blocked: { node: string, detail: string }[], complete: boolean,
 *   warnings: string[],
 * }} Waves
 */

/** @typedef {{ failureDomain: string, atLeast: number, atMost: number, witness: string[] }} Tolerance */

/** @typedef {{ kind: "node" | "owner" | "workload", name: string, cluster: string, node: string | null }} Match */

/** @typedef {{ items: Match[], count: number }} Found */

/**
 * @typedef {{
 *   proven: boolean, moves: Move[], newSecondaries: Move[], stranded: string[], lost: string[],
 *   redundantAfter: boolean, evicted: string[], reasons: { workload: string, detail: string }[],
 * }} Relocation
 */

/** @typedef {{ reason: string, resource?: string, nodes: number, detail: string }} ReasonCount */

/**
 * @typedef {{
 *   status: number, code: string, detail: string, proven?: boolean, reasons?: ReasonCount[], queue?: string,
 *   resource?: string, limit?: string, field?: string,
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
 *   revision: number, warnings: string[], evicted?: string[],
 *   placements: { workload: string, cluster: string, node: string, failoverNode?: string }[],
 * }} DryRun
 */

/**
 * @typedef {{
 *   from: string, stepSeconds: number, unmeasured: string[],
 *   queues: { name: string, allocated: (number | null)[], used: (number | null)[] }[],
 * }} Trend
 */

/**
 * @template T
 * @typedef {{ items: T[], next: string | null }} Page
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(signal: AbortSignal) => Promise<void>} load Fetches what the whole view needs, at every refresh.
 * @property {(signal: AbortSignal) => Promise<unknown>} wait Ends once what was loaded may have changed.
 * @property {() => void} render Draws what was loaded, for the present address.
 * @property {() => void} [close]
 */

export {};
