// "How many of these fit?" and "where would these go?". The address holds the question, so a link asks it again.

import { addressOf, addressWith, currentAddress } from "../address.js";
import { ApiError, askDryRun, askForecast, getFleet, getNodes, waitForFleet } from "../api.js";
import { h, update } from "../dom.js";
import { Question } from "../question.js";
import { noClustersYet, note, verdictBox, whenAnswered } from "../widgets.js";
import { caveats, dryRunAnswer, forecastAnswer, refusedAnswer } from "./plan-answers.js";
import { choicesOf, planFields, showMistakes } from "./plan-form.js";
import { mistakesFrom, mistakesIn } from "./plan-mistakes.js";
import { dryRunRequest, forecastRequest, scopeOf } from "./plan-request.js";
import { findRepair, repairReport } from "./repair.js";

/** @import { Children } from "../dom.js" */
/** @import { DryRun, Fleet, Forecast, Problem, View } from "../types.js" */
/** @import { Mistake } from "./plan-mistakes.js" */
/** @import { Repaired } from "./repair.js" */

/** @typedef {{ forecast?: Forecast, dryRun?: DryRun, problem?: Problem }} Outcome A refusal is an answer too, and grows old. */

/** @returns {View} */
export function planView() {
  const form = h("form", { class: "card plan-form", "aria-label": "Question" });
  const result = h("section", { class: "card answer", "aria-label": "Answer", "aria-live": "polite" });
  const workspace = h("div", { class: "plan" }, form, result);
  const empty = noClustersYet();
  /** @type {Question<Outcome>} */
  const question = new Question(() => render(true), Infinity);
  /** @type {Question<Repaired>} */
  const repair = new Question(render, Infinity);
  /** @type {Fleet} */
  let fleet;
  /** @type {string | undefined} The address that the form was last filled from. */
  let filledFrom;

  /** @param {boolean} isNews Whether to take the reader to the answer, or to the field at fault. */
  function render(isNews = false) {
    empty.hidden = fleet.pools.some((pool) => pool.clusters.length);
    workspace.hidden = !empty.hidden;
    if (workspace.hidden) return;
    const { params } = currentAddress();
    // A refresh must not undo what is being typed.
    if (filledFrom !== location.hash) {
      filledFrom = location.hash;
      showMistakes(form, []);
      update(form, planFields(fleet, params));
      form.reset();
    }
    const [content, mistakes] = answer(params);
    const [atFault] = showMistakes(form, mistakes);
    const notAsked = verdictBox({
      tone: "warn",
      title: "The question needs a correction",
      detail: mistakes.at(0)?.message,
    });
    update(result, mistakes.length ? notAsked : content);
    if (isNews && atFault) atFault.focus();
    else if (isNews) result.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {URLSearchParams} params
   * @returns {[Children, Mistake[]]}
   */
  function answer(params) {
    const ask = params.get("ask");
    if (ask !== "forecast" && ask !== "placement") return [invitation(), []];
    const scope = scopeOf(fleet, params);
    const mistakes = mistakesIn(params, scope.clusters, scope.pool);
    if (mistakes.length) return [[], mistakes];
    const body = (ask === "forecast" ? forecastRequest : dryRunRequest)(params, scope.target);
    const reply = question.ask(body, scope.version, (signal) =>
      (ask === "forecast"
        ? askForecast(body, signal).then((forecast) => ({ forecast }))
        : askDryRun(body, signal).then((dryRun) => ({ dryRun }))
      ).catch(asOutcome),
    );
    const { forecast, dryRun, problem } = reply.value ?? {};
    const warnings = caveats(params, scope.clusters);
    const drawn = whenAnswered(reply, () => [
      ...(forecast ? forecastAnswer(forecast, params, warnings) : []),
      ...(dryRun ? dryRunAnswer(dryRun, warnings) : []),
      ...(problem ? refusedAnswer(problem) : []),
      note("Nothing was placed."),
    ]);
    const refusal = problem ?? (forecast?.count === 0 ? forecast.refusal : undefined);
    return [
      [drawn, ...(refusal?.code === "refused" ? remedy(params, scope) : [])],
      problem ? mistakesFrom(problem, params) : [],
    ];
  }

  /**
   * @param {URLSearchParams} params
   * @param {ReturnType<typeof scopeOf>} scope
   */
  function remedy(params, { clusters, target, version }) {
    const heading = h("h2", {}, "What would make room");
    if (clusters.length !== 1) {
      const links = clusters.map(({ name }) =>
        h("li", {}, h("a", { href: addressWith({ cluster: name, pool: undefined }) }, name)),
      );
      return [heading, note("A repair is for one cluster. Choose it:"), h("ul", { class: "tags" }, links)];
    }
    const [{ name }] = clusters;
    const { workloads } = dryRunRequest(params, target);
    const found = repair.ask([name, workloads], version, async (signal) =>
      findRepair(name, await getNodes(name, signal), workloads, signal),
    );
    return [heading, whenAnswered(found, repairReport)];
  }

  function close() {
    question.drop();
    repair.drop();
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    close();
    location.hash = addressOf("plan", choicesOf(new FormData(form, event.submitter)));
    render(true);
  });
  form.addEventListener("keydown", (event) => {
    // Enter would press the first button, but in the count it means the one beside it.
    if (event.key !== "Enter" || !(event.target instanceof HTMLInputElement) || event.target.name !== "count") return;
    event.preventDefault();
    form.requestSubmit(form.querySelector(/** @type {"button"} */ ("button[value=placement]")));
  });

  return {
    title: "Plan",
    element: h("div", { class: "stack" }, h("h1", {}, "Plan"), empty, workspace),
    async load(signal) {
      fleet = await getFleet(signal);
    },
    wait: (signal) => waitForFleet(fleet.revision, signal),
    render,
    close,
  };
}

/**
 * @param {unknown} error
 * @returns {Outcome}
 */
function asOutcome(error) {
  if (error instanceof ApiError && !error.isPassing) return { problem: error.problem };
  throw error;
}

function invitation() {
  return [
    h("h2", {}, "Ask before you place"),
    h(
      "p",
      {},
      h("b", {}, "How many fit?"),
      " counts how many more of one workload would be accepted, and says what stops the next.",
    ),
    h(
      "p",
      {},
      h("b", {}, "Try placing"),
      " shows where a number of them would go, or why they would be refused and what would make room.",
    ),
    note("Neither changes the fleet."),
  ];
}
