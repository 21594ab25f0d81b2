// Opens the view that the address names, keeps it fresh, and says so when it cannot.

import { addressOf, addressWith, currentAddress } from "./address.js";
import { asApiError, token } from "./api.js";
import { h, landmark, update } from "./dom.js";
import { formatAge, sentence } from "./format.js";
import { renewAnswers } from "./question.js";
import { tokenPrompt } from "./token-prompt.js";
import { clusterView } from "./views/cluster.js";
import { fleetView } from "./views/fleet.js";
import { planView } from "./views/plan.js";
import { queuesView } from "./views/queues.js";
import { searchView } from "./views/search.js";
import { emptyState, note } from "./widgets.js";

/** @import { ApiError } from "./api.js" */
/** @import { View } from "./types.js" */

const SHORTEST_REST_MS = 500;
const LONGEST_REST_MS = 10_000;
/** A view rests this many times as long as it took to load, so that open tabs cannot keep a busy server busier. */
const REST_FACTOR = 4;
const RETRY_MS = 2000;
const OUTDATED_AFTER_MS = 30_000;

/** @type {Map<string, (name: string) => View>} */
const VIEWS = new Map([
  ["fleet", fleetView],
  ["cluster", clusterView],
  ["queues", queuesView],
  ["plan", planView],
  ["search", searchView],
]);

const main = landmark("main");
const searchBox = /** @type {HTMLInputElement} */ (landmark("#search input"));

/**
 * @typedef {object} Visit The time that one view stays open.
 * @property {string} key
 * @property {View} view
 * @property {AbortController} [following] Set while it follows changes.
 * @property {number} [loadedAt] Set while the view is on the page.
 * @property {ApiError} [failure]
 */

/** @type {Visit | undefined} */
let visit;

function followAddress() {
  const { view: kind, params } = currentAddress();
  const name = params.get("name") ?? "";
  const key = `${kind}/${name}`;
  searchBox.value = kind === "search" ? name : "";
  if (visit?.key === key) {
    if (visit.loadedAt) visit.view.render();
    return;
  }
  leave();
  for (const link of document.querySelectorAll("a[data-views]")) {
    link.ariaCurrent = link.getAttribute("data-views")?.split(" ").includes(kind) ? "page" : null;
  }
  const view = kind === "cluster" && !name ? undefined : VIEWS.get(kind)?.(name);
  document.title = `${view?.title ?? "Not found"} · Plimsoll`;
  main.replaceChildren(view ? h("p", { class: "note waiting" }, "Loading…") : deadEnd("There is no such page"));
  if (!view) return;
  visit = { key, view };
  void follow(visit);
}

function leave() {
  visit?.following?.abort();
  visit?.view.close?.();
  visit = undefined;
  showFreshness();
}

/**
 * Loads the view, waits for a change, and so on, until the reader leaves or the tab is hidden.
 * @param {Visit} current
 */
async function follow(current) {
  const { view } = current;
  current.following?.abort();
  const { signal } = (current.following = new AbortController());
  const rest = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout(resolve, ms));
  do {
    const started = Date.now();
    try {
      await view.load(signal);
      if (signal.aborted) return;
      if (!current.loadedAt) main.replaceChildren(view.element);
      view.render();
      [current.loadedAt, current.failure] = [Date.now(), undefined];
    } catch (error) {
      if (signal.aborted) return;
      const failure = asApiError(error);
      if (failure.needsToken) return askForToken(failure);
      showFailure(current, failure);
    }
    showFreshness();
    if (document.hidden) return;
    const least = rest(Math.min(Math.max(SHORTEST_REST_MS, (Date.now() - started) * REST_FACTOR), LONGEST_REST_MS));
    // If the wait fails, the next load says why, unless another replica answers it.
    await Promise.all([least, current.failure ? rest(RETRY_MS) : view.wait(signal).catch(() => {})]);
  } while (!signal.aborted);
}

/**
 * @param {Visit} current
 * @param {ApiError} failure
 */
function showFailure(current, failure) {
  const isGone = failure.problem.status === 404;
  current.failure = failure;
  if (current.loadedAt && !isGone) return;
  current.loadedAt = undefined;
  const detail = `${sentence(failure.message)} This page tries again every few seconds.`;
  if (main.contains(current.view.element)) main.replaceChildren();
  update(main, deadEnd(isGone ? "Not found" : "The fleet cannot be read", detail));
}

/** @param {ApiError} failure */
function askForToken(failure) {
  const refusal = token.get() ? failure.message : undefined;
  token.forget();
  leave();
  main.replaceChildren(tokenPrompt(refusal, followAddress));
  main.querySelector("input")?.focus();
}

/**
 * @param {string} title
 * @param {string} [detail]
 */
function deadEnd(title, detail) {
  const isHome = currentAddress().view === "fleet";
  return emptyState(title, h("p", {}, detail), !isHome && note(h("a", { href: "#/" }, "Go to the fleet")));
}

/** Old figures stay on the page, as they may help in an outage, but must not pass for the present. */
function showFreshness() {
  const age = visit?.loadedAt === undefined ? undefined : Date.now() - visit.loadedAt;
  const isOutdated = age !== undefined && (Boolean(visit?.failure) || age > OUTDATED_AFTER_MS);
  const cause = sentence(visit?.failure?.message ?? "the service has not answered lately");
  document.body.classList.toggle("outdated", isOutdated);
  update(landmark("#updated"), age !== undefined && `Updated ${formatAge(age / 1000)} ago`);
  update(
    landmark("#trouble"),
    isOutdated && [h("strong", {}, "These figures are out of date. "), `${cause} Trying again.`],
  );
  landmark("#forget-token").hidden = !token.get();
}

addEventListener("hashchange", () => {
  const before = visit;
  followAddress();
  if (visit === before) return;
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

document.addEventListener("visibilitychange", () => {
  // A browser opens only six connections to a server, so hidden tabs must not hold one each.
  if (document.hidden) visit?.following?.abort();
  else if (visit) void follow(visit);
});

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element && target.matches("[data-renews]"))) return;
  renewAnswers();
  visit?.view.render();
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  searchBox.select();
  searchBox.focus();
});

landmark("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  if (searchBox.value.trim()) location.hash = addressOf("search", { name: searchBox.value.trim() });
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && target.dataset.key) {
    location.hash = addressWith({ [target.dataset.key]: target.value || undefined });
  }
});

landmark("#forget-token").addEventListener("click", () => {
  token.forget();
  leave();
  followAddress();
});

setInterval(showFreshness, 1000);
followAddress();
