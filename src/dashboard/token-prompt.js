import { token } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { field, note, verdictBox } from "./widgets.js";

/**
 * @param {string | undefined} refusal Why the last token was turned down, if one was sent.
 * @param {() => void} onToken
 */
export function tokenPrompt(refusal, onToken) {
  // The pattern keeps out what a header cannot carry.
  const input = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const form = h(
    "form",
    { class: "card empty token" },
    h("h1", {}, "This service needs a token"),
    h("p", {}, "A viewer's token is enough. An administrator makes one with:"),
    h("pre", {}, "plimsoll token --name NAME --role viewer"),
    refusal && verdictBox({ tone: "bad", title: "Not accepted", detail: sentence(refusal) }, "alert"),
    field("Token", input),
    h("button", { class: "primary" }, "Continue"),
    note("It is kept in this tab until you close it, and is never put in the address."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    onToken();
  });
  return form;
}
