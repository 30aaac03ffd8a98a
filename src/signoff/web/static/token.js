import { $, call, hint, Refusal } from "./page.js";

const button = $("button#make");

button.addEventListener("click", async () => {
  button.disabled = true; // of two replies that crossed, the one left on screen could be the ended token
  try {
    $("#token").textContent = JSON.parse(await call("/inbox/token", {})).token;
    $("#made").hidden = false;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    hint(error.message);
  } finally {
    button.disabled = false;
  }
});
