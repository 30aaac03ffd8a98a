// What is typed in a form, as { key: text }. A list's own hidden input names its items, such as "0,2,3".

import { $, $$, childrenOf, data, find, show } from "./page.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Input */
/** @typedef {[key: string, text: string][]} Typed */

/** @param {Input} list */
const numbers = (list) => list.value.split(",").filter(Boolean);
/** @param {Input} list @param {string} selector */
const own = (list, selector) => find(`:scope > ${selector}`, list.parentNode);
/** @param {Input} list */
const itemsOf = (list) => $(":scope > [data-items]", list.parentNode);
/** @param {HTMLFormElement} form */
const inputsOf = (form) => $$("input[data-key], select[data-key], textarea[data-key]", form);
/** @param {Input} input @returns {[string, string]} */
const entry = (input) => [data(input, "key"), input.value];

/** @param {Input} input @returns {input is HTMLInputElement & { type: "radio" }} */
const isRadio = (input) => input.type === "radio";

/** @param {Input} input */
function isChanged(input) {
  if (isRadio(input)) return input.checked;
  if (input instanceof HTMLSelectElement)
    return input.value !== (find("option[selected]", input) ?? input.options[0]).value;
  return input.value !== input.defaultValue;
}

/**
 * The fields that differ from what the server drew, each list before its items.
 * @param {HTMLFormElement} form
 */
export function typedIn(form) {
  const inputs = inputsOf(form).filter((input) => !input.closest("[data-item][hidden]"));
  return inputs.filter(isChanged).map(entry);
}

/** @param {HTMLFormElement} form */
export const everyField = (form) => inputsOf(form).map(entry);

/**
 * Put typed text back. Returns that which this form, if there is one, has no field for.
 * @param {HTMLFormElement | null} form
 * @param {Typed} typed
 */
export function fill(form, typed) {
  return typed.filter(([key, text]) => {
    const inputs = form ? inputsOf(form).filter((input) => input.dataset.key === key) : [];
    for (const input of inputs) {
      if (isRadio(input)) input.checked = input.value === text;
      else input.value = text;
      if (input.dataset.list) showItems(input);
    }
    return !inputs.length;
  });
}

/** @param {HTMLFormElement} form */
export function reset(form) {
  form.reset();
  $$("input[data-list]", form).forEach(showItems);
  markProblems(form, {});
}

/** @param {Input} list */
function showItems(list) {
  const [items, wanted, { key }] = [itemsOf(list), numbers(list), list.dataset];
  for (const number of wanted.filter((number) => !find(`:scope > [data-item="${number}"]`, items))) {
    const blank = own(list, "template")?.innerHTML ?? "";
    const html = blank
      .replaceAll(`${key}.#`, `${key}.${number}`)
      .replace('data-item="#"', `data-item="${number}"`);
    items.insertAdjacentHTML("beforeend", html);
  }
  for (const item of childrenOf(items)) item.hidden = !wanted.includes(data(item, "item"));
  own(list, "[data-add]")?.toggleAttribute("hidden", list.dataset.list === "optional" && wanted.length > 0);
}

/**
 * Act on a list's Add or Remove button.
 * @param {HTMLButtonElement} button
 */
export function changeList(button) {
  const [list, adding] = [
    $(":scope > input[data-list]", button.closest("fieldset")),
    "add" in button.dataset,
  ];
  const items = itemsOf(list);
  const next = Math.max(-1, ...childrenOf(items).map((item) => Number(item.dataset.item))) + 1;
  const others = numbers(list).filter((number) => adding || number !== button.parentElement?.dataset.item);
  list.value = (adding ? [...others, next] : others).join();
  showItems(list);
  list.dispatchEvent(new Event("input", { bubbles: true }));
  (adding
    ? find("[data-key]:not([hidden]), button", items.lastElementChild)
    : own(list, "[data-add]")
  )?.focus();
}

/**
 * Put each problem beside its field. Returns whether there were some, and all found a place.
 * @param {HTMLFormElement} form
 * @param {Record<string, string>} problems
 */
export function markProblems(form, problems) {
  let placed = 0;
  for (const field of $$("[data-field]", form)) {
    const key = data(field, "field");
    const problem = Object.hasOwn(problems, key) ? problems[key] : "";
    const input = find(":scope > [data-key]:not([hidden])", field);
    show($(":scope > .problem", field), problem);
    if (input) input.ariaInvalid = problem ? "true" : null;
    if (problem && !placed++) (input ?? find("[data-key]:not([hidden]), button", field))?.focus();
  }
  return placed > 0 && placed === Object.keys(problems).length;
}
