// Every request that the dashboard makes. None of them changes the fleet.

/** @import { Allocation, Cluster, DryRun, Fleet, Forecast, Found, Ledger, Owner, Page, Problem } from "./types.js" */
/** @import { Redundancy, Relocation, Tolerance, Trend, Workload } from "./types.js" */

const TOKEN_KEY = "plimsoll-token";
const TIMEOUT_SECONDS = 30;
/** Staleness comes with no revision, so a wait for one must end by itself now and then. */
const WAIT_SECONDS = 10;
const LARGEST_PAGE = "10000";

export class ApiError extends Error {
  /** @param {Problem} problem Its status is 0 if nothing answered. */
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }

  get needsToken() {
    return this.problem.status === 401 || this.problem.code === "forbidden";
  }

  get isPassing() {
    return this.problem.status === 0 || this.problem.status >= 500;
  }
}

/** @param {unknown} error */
export function asApiError(error) {
  if (error instanceof ApiError) return error;
  console.error(error);
  return new ApiError({ status: 500, code: "dashboard", detail: `the dashboard failed: ${String(error)}` });
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * @template T
 * @param {string} path Relative, so that a proxy may serve the service under a prefix.
 * @param {AbortSignal} signal
 * @param {object} [body]
 * @returns {Promise<T>}
 */
async function request(path, signal, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), TIMEOUT_SECONDS * 1000);
  let response, reply;
  try {
    response = await fetch(`v1/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers,
      cache: "no-store",
      signal: AbortSignal.any([signal, patience.signal]),
    });
    reply = await response.json();
  } catch {
    if (patience.signal.aborted) {
      throw new ApiError({ status: 0, code: "timeout", detail: `the service gave no answer in ${TIMEOUT_SECONDS} s` });
    }
    const detail = response ? `the reply (HTTP ${response.status}) could not be read` : "the service does not answer";
    throw new ApiError({ status: response?.ok === false ? response.status : 0, code: "unreachable", detail });
  } finally {
    clearTimeout(timer);
  }
  if (response.ok) return reply;
  throw new ApiError({ code: "unknown", detail: `HTTP ${response.status}`, ...reply, status: response.status });
}

/**
 * @template T
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<T[]>}
 */
async function allPages(path, query, signal) {
  const params = new URLSearchParams({ ...query, limit: LARGEST_PAGE });
  /** @type {T[]} */
  let items = [];
  for (;;) {
    /** @type {Page<T>} */
    const page = await request(`${path}?${params}`, signal);
    items = items.concat(page.items);
    if (page.next === null) return items;
    params.set("cursor", page.next);
  }
}

/**
 * A browser drops such a segment from a path, and would ask another route.
 * @param {string} name
 */
function segment(name) {
  if (name !== "." && name !== "..") return encodeURIComponent(name);
  throw new ApiError({ status: 422, code: "invalid", detail: `the name “${name}” cannot be written in a URL` });
}

const pathOf = (/** @type {string} */ cluster) => `clusters/${segment(cluster)}`;
const beyond = (/** @type {number} */ revision) => `after=${revision}&waitSeconds=${WAIT_SECONDS}`;

/** @type {(revision: number, signal: AbortSignal) => Promise<unknown>} */
export const waitForFleet = (revision, signal) => request(`capacity?${beyond(revision)}`, signal);

/** @type {(cluster: Cluster, signal: AbortSignal) => Promise<unknown>} */
export const waitForCluster = ({ name, revision }, signal) =>
  request(`${pathOf(name)}/policy?${beyond(revision)}`, signal);

/** @type {(text: string, signal: AbortSignal) => Promise<Found>} */
export const search = (text, signal) => request(`search?${new URLSearchParams({ text, limit: "200" })}`, signal);

/** @type {(signal: AbortSignal) => Promise<Fleet>} */
export const getFleet = (signal) => request("capacity", signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Cluster>} */
export const getCluster = (cluster, signal) => request(pathOf(cluster), signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Ledger[]>} */
export const getNodes = (cluster, signal) => allPages(`${pathOf(cluster)}/nodes`, {}, signal);

/** @type {(cluster: string, query: Record<string, string>, signal: AbortSignal) => Promise<Redundancy>} */
export const getRedundancy = (cluster, query, signal) =>
  request(`${pathOf(cluster)}/redundancy?${new URLSearchParams(query)}`, signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Owner[]>} */
export const getOwners = (cluster, signal) => allPages(`${pathOf(cluster)}/owners`, {}, signal);

/** @type {(cluster: string, name: string, signal: AbortSignal) => Promise<Workload>} */
export const getWorkload = (cluster, name, signal) => request(`${pathOf(cluster)}/workloads/${segment(name)}`, signal);

/** @type {(cluster: string, query: Record<string, string>, signal: AbortSignal) => Promise<Page<Workload>>} */
export const getWorkloads = (cluster, query, signal) =>
  request(`${pathOf(cluster)}/workloads?${new URLSearchParams(query)}`, signal);

/** @type {(pool: string, query: Record<string, string>, signal: AbortSignal) => Promise<Trend>} */
export const getTrend = (pool, query, signal) =>
  request(`pools/${segment(pool)}/trend?${new URLSearchParams(query)}`, signal);

/** @type {(query: Record<string, string>, signal: AbortSignal) => Promise<Page<Allocation>>} */
export const getWaiting = (query, signal) =>
  request(`allocations?${new URLSearchParams({ ...query, status: "waiting" })}`, signal);

/** @type {(id: string, signal: AbortSignal) => Promise<Allocation>} */
export const getAllocation = (id, signal) => request(`allocations/${segment(id)}`, signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Tolerance>} */
export const getTolerance = (cluster, signal) => request(`${pathOf(cluster)}/tolerance`, signal);

/**
 * @template T
 * @param {string} cluster
 * @param {"repairs" | "waves" | "consolidations" | "rebalances"} route
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export function askRemedy(cluster, route, body, signal) {
  return request(`${pathOf(cluster)}/${route}`, signal, body);
}

/** @type {(cluster: string, remove: object, signal: AbortSignal) => Promise<Relocation>} */
export const askWhatIf = (cluster, remove, signal) => request(`${pathOf(cluster)}/what-if`, signal, { remove });

/** @type {(body: object, signal: AbortSignal) => Promise<Forecast>} */
export const askForecast = (body, signal) => request("forecasts", signal, body);

/** @type {(body: object, signal: AbortSignal) => Promise<DryRun>} */
export const askDryRun = (body, signal) => request("allocations", signal, { ...body, dryRun: true });
