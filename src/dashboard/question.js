import { asApiError } from "./api.js";

/** @import { ApiError } from "./api.js" */

/**
 * Neither `value` nor `error` is set while the first reply is awaited.
 * @template T
 * @typedef {{ value?: T, error?: ApiError, isOld?: boolean, isPending?: boolean }} Answer
 */

const RETRY_AFTER_MS = 4000;

let renewals = 0;

/** Has every question whose answer is old, or failed, ask again when it is next drawn. */
export function renewAnswers() {
  renewals += 1;
}

/**
 * A request that one part of a view depends on. The view asks each time it draws, and is called back when there
 * is something new to draw.
 * @template T
 */
export class Question {
  /** @type {Answer<T>} */
  #answer = {};
  /** @type {AbortController | undefined} */
  #pending;
  #subject = "";
  #answered = { version: "", at: 0, renewals };
  #onAnswer;
  #restMs;

  /**
   * @param {() => void} onAnswer
   * @param {number} restMs How long an answer stands, marked as old, before it is asked for again by itself.
   */
  constructor(onAnswer, restMs = 0) {
    this.#onAnswer = onAnswer;
    this.#restMs = restMs;
  }

  /**
   * @param {unknown} subject A new one drops the old answer at once, so it is never shown under the wrong heading.
   * @param {string} version Of what the answer rests on. A new one makes it old.
   * @param {(signal: AbortSignal) => Promise<T>} send
   * @returns {Answer<T>}
   */
  ask(subject, version, send) {
    const key = JSON.stringify(subject);
    const isOld = version !== this.#answered.version;
    const failure = this.#answer.error;
    const age = Date.now() - this.#answered.at;
    const isRenewed = this.#answered.renewals !== renewals;
    this.#answered.renewals = renewals;
    // A search that ran out of time would only do so again.
    const isRetried = failure?.isPassing && failure.problem.code !== "timeout" && age >= RETRY_AFTER_MS;
    if (key !== this.#subject || (isRenewed && (isOld || failure))) this.drop();
    if (!this.#pending && (!this.#subject || isRetried || (isOld && age >= this.#restMs))) {
      this.#subject = key;
      void this.#await(version, send);
    }
    return { ...this.#answer, isOld, isPending: Boolean(this.#pending) };
  }

  drop() {
    this.#pending?.abort();
    [this.#pending, this.#subject, this.#answer] = [undefined, "", {}];
  }

  /**
   * @param {string} version
   * @param {(signal: AbortSignal) => Promise<T>} send
   */
  async #await(version, send) {
    const { signal } = (this.#pending = new AbortController());
    /** @type {Answer<T>} */
    const answer = await Promise.resolve(signal)
      .then(send)
      .then(
        (value) => ({ value }),
        (error) => ({ error: asApiError(error) }),
      );
    if (signal.aborted) return;
    [this.#pending, this.#answer, this.#answered] = [undefined, answer, { version, at: Date.now(), renewals }];
    this.#onAnswer();
  }
}
