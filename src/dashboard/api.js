// Every request that the dashboard makes. None of them changes the fleet.

/** @import { Cluster, DryRun, Fleet, Forecast, Ledger, Page, Problem } from "./types.js" */
/** @import { Redundancy, Relocation, Sample, Workload } from "./types.js" */

const TOKEN_KEY = "plimsoll-token";
const TIMEOUT_MS = 60_000;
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
  let response, reply;
  try {
    response = await fetch(`v1/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers,
      cache: "no-store",
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    reply = await response.json();
  } catch {
    const detail = response ? `the reply (HTTP ${response.status}) could not be read` : "the service does not answer";
    throw new ApiError({ status: response?.ok === false ? response.status : 0, code: "unreachable", detail });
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

/** @param {string} cluster */
const pathOf = (cluster) => `clusters/${encodeURIComponent(cluster)}`;

/** @type {(signal: AbortSignal) => Promise<Fleet>} */
export const getFleet = (signal) => request("capacity", signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Cluster>} */
export const getCluster = (cluster, signal) => request(pathOf(cluster), signal);

/** @type {(cluster: string, signal: AbortSignal) => Promise<Ledger[]>} */
export const getNodes = (cluster, signal) => allPages(`${pathOf(cluster)}/nodes`, {}, signal);

/** @type {(cluster: string, limit: number, signal: AbortSignal) => Promise<Redundancy>} */
export const getRedundancy = (cluster, limit, signal) =>
  request(`${pathOf(cluster)}/redundancy?limit=${limit}`, signal);

/** @type {(cluster: string, query: Record<string, string>, signal: AbortSignal) => Promise<Page<Workload>>} */
export const getWorkloads = (cluster, query, signal) =>
  request(`${pathOf(cluster)}/workloads?${new URLSearchParams(query)}`, signal);

/** @type {(cluster: string, query: Record<string, string>, signal: AbortSignal) => Promise<Sample[]>} */
export const getHistory = (cluster, query, signal) => allPages(`${pathOf(cluster)}/history`, query, signal);

/** @type {(cluster: string, remove: object, signal: AbortSignal) => Promise<Relocation>} */
export const askWhatIf = (cluster, remove, signal) => request(`${pathOf(cluster)}/what-if`, signal, { remove });

/** @type {(body: object, signal: AbortSignal) => Promise<Forecast>} */
export const askForecast = (body, signal) => request("forecasts", signal, body);

/** @type {(body: object, signal: AbortSignal) => Promise<DryRun>} */
export const askDryRun = (body, signal) => request("allocations", signal, { ...body, dryRun: true });
