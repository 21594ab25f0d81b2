// "How many of these fit?" and "where would these go?". The address holds the question, so a link asks it again.

import { addressOf, currentAddress } from "../address.js";
import { askDryRun, askForecast, getFleet } from "../api.js";
import { h, update } from "../dom.js";
import { Question } from "../question.js";
import { noClustersYet, note, verdictBox, whenAnswered } from "../widgets.js";
import { caveats, dryRunAnswer, forecastAnswer, refusedAnswer } from "./plan-answers.js";
import { choicesOf, planFields } from "./plan-form.js";
import { dryRunRequest, forecastRequest, mistakeIn, scopeOf } from "./plan-request.js";

/** @import { DryRun, Fleet, Forecast, View } from "../types.js" */

/** @returns {View} */
export function planView() {
  const form = h("form", { class: "card plan-form", "aria-label": "Question" });
  const result = h("section", { class: "card answer", "aria-label": "Answer", "aria-live": "polite" });
  const workspace = h("div", { class: "plan" }, form, result);
  const empty = noClustersYet();
  /** @type {Question<Forecast>} */
  const forecast = new Question(showAnswer);
  /** @type {Question<DryRun>} */
  const dryRun = new Question(showAnswer);
  /** @type {Fleet} */
  let fleet;
  /** @type {string | undefined} The address that the form was last filled from. */
  let filledFrom;

  function render() {
    empty.hidden = fleet.pools.some((pool) => pool.clusters.length);
    workspace.hidden = !empty.hidden;
    if (workspace.hidden) return;
    const { params } = currentAddress();
    // A refresh must not undo what is being typed.
    if (filledFrom !== location.hash) {
      filledFrom = location.hash;
      update(form, planFields(fleet, params));
      form.reset();
    }
    update(result, answer(params));
  }

  function showAnswer() {
    render();
    result.scrollIntoView({ block: "nearest" });
  }

  /** @param {URLSearchParams} params */
  function answer(params) {
    const ask = params.get("ask");
    if (ask !== "forecast" && ask !== "placement") return invitation();
    const mistake = mistakeIn(params);
    if (mistake) return [verdictBox({ tone: "warn", title: "The question is incomplete", detail: mistake })];
    const scope = scopeOf(fleet, params);
    const warnings = caveats(params, scope.clusters);
    /** @param {number} revision */
    const footer = (revision) =>
      note(
        scope.revision > revision ? "The fleet has changed since this answer: ask again. " : "",
        `Revision ${revision}. Nothing was placed.`,
      );
    if (ask === "forecast") {
      const body = forecastRequest(params, scope.target);
      const reply = forecast.ask(body, 0, (signal) => askForecast(body, signal));
      if (reply.error && !reply.error.isPassing) return refusedAnswer(reply.error.problem);
      return whenAnswered(reply, (value) => [...forecastAnswer(value, params, warnings), footer(value.revision)]);
    }
    const body = dryRunRequest(params, scope.target);
    const reply = dryRun.ask(body, 0, (signal) => askDryRun(body, signal));
    if (reply.error && !reply.error.isPassing) return refusedAnswer(reply.error.problem);
    return whenAnswered(reply, (value) => [...dryRunAnswer(value, warnings), footer(value.revision)]);
  }

  function close() {
    forecast.drop();
    dryRun.drop();
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    close();
    location.hash = addressOf("plan", choicesOf(new FormData(form, event.submitter)));
    render();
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
    render,
    close,
  };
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
    h("p", {}, h("b", {}, "Try placing"), " shows where a number of them would go, or why they would be refused."),
    note("Neither changes the fleet."),
  ];
}
