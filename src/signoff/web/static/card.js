// One request on screen, in the inbox or the chat's dialog. Each decision carries the revision that it shows.

import { isChord, unsettle } from "./guard.js";
import { $, $$, Refusal, call, fragment, say, show } from "./page.js";

export class Card {
  #initial = new Map(); // each input's value as the browser first gave it, with line breaks normalised
  #sending = false;
  #drawnAt = 0;

  constructor(element, onDecided) {
    this.id = element.dataset.id;
    this.onDecided = onDecided;
    this.#adopt(element);
  }

  get pending() {
    return this.element.dataset.status === "pending";
  }

  /** Whether replacing the card would take a form or typed text away from the reviewer. */
  get inUse() {
    return Boolean($(".drawer:not([hidden])", this.element)) || this.#typed().length > 0;
  }

  /** Take a newer rendering, fetched from `askedAt` on, as far as that cannot mislead the reviewer. */
  offer(fresh, askedAt) {
    const [old, next] = [this.element.dataset, fresh.dataset];
    if (this.#sending || askedAt < this.#drawnAt || old.version === next.version) return;
    const stillOpen = next.status === "pending";
    if (stillOpen && old.revision === next.revision && "myTurn" in old === "myTurn" in next) {
      for (const part of $$("[data-live]", fresh)) {
        $(`[data-live=${part.dataset.live}]`, this.element).replaceWith(part);
      }
      old.version = next.version;
    } else if (this.inUse || (stillOpen && "myTurn" in old && old.revision !== next.revision)) {
      // Another call must never slip in under the Approve button, so the reviewer asks for it.
      if ($("[data-latest]", this.element).hidden) this.#notify(say("changed"), true);
    } else {
      this.#replace(fresh);
    }
  }

  arm() {
    $$("[data-decides]", this.element).forEach(unsettle);
  }

  /** Act on a shortcut. None decides: it opens a form, or leads to Approve. */
  press(action) {
    if (action !== "approve") return this.#open(action);
    $("[data-approve]", this.element)?.focus();
  }

  #adopt(element) {
    this.element = element;
    this.#drawnAt = performance.now();
    this.#initial = new Map($$("[data-key]", element).map((input) => [input, valueOf(input)]));
    element.addEventListener("click", (event) => this.#click(event));
    element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit(event.target);
    });
    element.addEventListener("input", () => $("[data-diff]", element)?.replaceChildren());
    element.addEventListener("keydown", (event) => {
      const form = event.target.closest("form");
      if (!form || event.isComposing) return;
      if (isChord(event) && !event.repeat) {
        event.preventDefault();
        ($("[data-send]", form) ?? $("button:not([type=button])", form)).click();
      } else if (event.key === "Escape") {
        event.preventDefault();
        this.#open(null);
      }
    });
  }

  #typed() {
    return [...this.#initial].filter(([input, first]) => valueOf(input) !== first).map(([input]) => input);
  }

  #replace(fresh) {
    const focused = this.element.contains(document.activeElement);
    // In a dialog, the cards below must stay where they are.
    if (this.element.nextElementSibling) {
      const limit = fresh.dataset.status === "pending" ? "minHeight" : "height"; // a call to decide shows whole
      fresh.style[limit] = `${this.element.getBoundingClientRect().height}px`;
    }
    this.element.replaceWith(fresh);
    this.#adopt(fresh);
    this.arm();
    if (focused) fresh.focus({ preventScroll: true });
  }

  async #reload() {
    const fresh = $(".card", await fragment(`/inbox/cards?ids=${this.id}`));
    if (!fresh) throw new Refusal(404);
    this.#replace(fresh);
  }

  /** Show the newest revision, with what was typed carried over. */
  async #catchUp() {
    const [typed, open] = [this.#typed(), $(".drawer:not([hidden])", this.element)?.dataset.form];
    await this.#reload();
    if (open) this.#open(open);
    for (const input of typed.filter(({ type }) => type !== "radio")) {
      const form = `[data-form=${input.form.dataset.form}]`;
      const twin = $(`${form} [data-key="${CSS.escape(input.dataset.key)}"]`, this.element);
      if (twin) twin.value = input.value;
    }
  }

  #click(event) {
    const button = event.target.closest("button");
    if (!button || button.ariaDisabled || event.detail > 1) return;
    const { dataset } = button;
    if ("approve" in dataset) this.#decide({ type: "approve" });
    else if ("open" in dataset) this.#open(button.ariaExpanded === "true" ? null : dataset.open);
    else if ("close" in dataset) this.#open(null);
    else if ("send" in dataset) this.#record("decision", dataset.send);
    else if ("settle" in dataset) this.#record("settle", { outcome: dataset.settle });
    else if ("latest" in dataset) this.#attempt(() => this.#catchUp());
  }

  #open(name) {
    const form = $(`[data-form=${name}]`, this.element) ?? (name === "respond" && $("[data-form=answer]", this.element));
    if (name && !form) return;
    for (const drawer of $$(".drawer", this.element)) drawer.hidden = drawer !== form;
    for (const button of $$("[data-open]", this.element)) button.ariaExpanded = button.dataset.open === name;
    // While an edit is open, Approve would run the call without it.
    $("[data-approve]", this.element)?.toggleAttribute("disabled", Boolean(form));
    (form ? $("[data-key]", form) : this.element).focus({ preventScroll: true });
    if (form) form.scrollIntoView({ block: "nearest" });
  }

  #submit(form) {
    if (form.dataset.decision) {
      const input = $("[data-key]:not([type=radio]), :checked", form);
      return this.#decide({ type: form.dataset.decision, message: input?.value ?? "" });
    }
    const changes = () =>
      Object.fromEntries(this.#typed().filter((i) => i.form === form).map((i) => [i.dataset.key, i.value]));
    return this.#attempt(async () => {
      const typed = changes();
      const diff = await fragment(`/inbox/${this.id}/diff`, { revision: this.#revision, typed });
      if (JSON.stringify(typed) !== JSON.stringify(changes())) return; // typed on meanwhile
      const place = $("[data-diff]", form);
      place.replaceChildren(diff);
      place.focus({ preventScroll: true });
      place.scrollIntoView({ block: "nearest" });
    });
  }

  get #revision() {
    return Number(this.element.dataset.revision);
  }

  #decide(decision) {
    return this.#record("decision", { ...decision, revision: this.#revision });
  }

  #record(route, body) {
    return this.#attempt(async () => {
      await call(`/api/approvals/${this.id}/${route}`, body);
      for (const input of this.#initial.keys()) this.#initial.set(input, valueOf(input));
      this.#open(null);
      // The decision is stored. If this read fails, the next poll draws the outcome.
      await this.#reload().catch(() => {});
      $("[data-said]", this.element).textContent = say("recorded");
      $("[data-confirming] .banner", this.element.parentNode ?? this.element)?.scrollIntoView({ block: "nearest" });
      this.onDecided();
    });
  }

  async #attempt(action) {
    if (this.#sending) return;
    this.#sending = true;
    this.element.ariaBusy = "true";
    this.#notify("");
    this.#markFields({});
    try {
      await action();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (!this.#markFields(error.fields)) this.#notify(error.message, error.status === 409);
      $("[data-notice]", this.element).scrollIntoView({ block: "nearest" });
    } finally {
      this.#sending = false;
      this.element.ariaBusy = null;
    }
  }

  /** Put each problem beside its field. Returns whether there were some, and all found a place. */
  #markFields(problems) {
    const entries = Object.entries(problems);
    let placed = 0;
    for (const input of $$("[data-form=edit] [data-key]", this.element)) {
      const { key } = input.dataset;
      const own = entries.filter(([path]) => path === key || path.startsWith(`${key}.`));
      const text = own.map(([path, problem]) => (path === key ? problem : `${path}: ${problem}`)).join("; ");
      show($(".problem", input.parentNode), text);
      input.ariaInvalid = own.length ? "true" : null;
      if (own.length && !placed) input.focus();
      placed += own.length;
    }
    return placed > 0 && placed === entries.length;
  }

  #notify(text, outdated = false) {
    const notice = $("[data-notice]", this.element);
    notice.hidden = !text;
    $("[role=alert]", notice).textContent = text;
    $("[data-latest]", notice).hidden = !outdated;
  }
}

const valueOf = (input) => (input.type === "radio" ? input.checked : input.value);
