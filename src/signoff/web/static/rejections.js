// The reason for rejecting several requests. While its form is open, they cannot be approved.

import { isChord } from "./guard.js";
import { $ } from "./page.js";

/**
 * Returns the function that opens or closes the form.
 * @param {HTMLElement} root
 */
export function reasonForm(root, onChange = () => {}) {
  const [reason, opener] = [$("textarea#several-reason", root), $("[data-open]", root)];
  /** @param {boolean} open */
  function showReason(open) {
    reason.form?.toggleAttribute("hidden", !open);
    opener.ariaExpanded = String(open);
    $("button[data-all=approve]", root).disabled = open;
  }
  opener.onclick = () => {
    showReason(true);
    reason.focus();
  };
  $("[data-close]", root).onclick = () => {
    reason.value = "";
    onChange();
    showReason(false);
    opener.focus();
  };
  reason.oninput = onChange;
  reason.onkeydown = (event) => {
    if (isChord(event) && !event.repeat) $("[data-all=reject]", root).click();
  };
  return showReason;
}
