import { asApiError } from "./api.js";

/** @import { ApiError } from "./api.js" */

const RETRY_AFTER_MS = 4000;

/**
 * Neither is set while the first reply is awaited.
 * @template T
 * @typedef {{ value?: T, error?: ApiError }} Answer
 */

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
  #version = 0;
  #retryAt = Infinity;
  #onAnswer;

  /** @param {() => void} onAnswer */
  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  /**
   * @param {unknown} subject A new one drops the old answer at once, so it is never shown under the wrong heading.
   * @param {number} version A new one asks again, and keeps the old answer meanwhile.
   * @param {(signal: AbortSignal) => Promise<T>} send
   */
  ask(subject, version, send) {
    const key = JSON.stringify(subject);
    const isNew = key !== this.#subject;
    if (isNew) this.drop();
    if (isNew || (!this.#pending && (version !== this.#version || Date.now() >= this.#retryAt))) {
      [this.#subject, this.#version] = [key, version];
      void this.#await(send);
    }
    return this.#answer;
  }

  drop() {
    this.#pending?.abort();
    [this.#pending, this.#subject, this.#answer] = [undefined, "", {}];
  }

  /** @param {(signal: AbortSignal) => Promise<T>} send */
  async #await(send) {
    const { signal } = (this.#pending = new AbortController());
    /** @type {Answer<T>} */
    const answer = await send(signal).then(
      (value) => ({ value }),
      (error) => ({ error: asApiError(error) }),
    );
    if (signal.aborted) return;
    [this.#pending, this.#answer] = [undefined, answer];
    this.#retryAt = answer.error?.isPassing ? Date.now() + RETRY_AFTER_MS : Infinity;
    this.#onAnswer();
  }
}
