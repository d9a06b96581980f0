// What the page has to tell the viewer, which stays in sight wherever they have scrolled, and above the panel.

import { byId, show } from "./dom.js";
import { timeOfDay } from "./words.js";

const NOTICE_MS = 10_000;
let answeredAt = null;
let timer = null;

/** An open panel covers everything outside it. */
export const putMessagesIn = (parent) => parent.prepend(byId("messages"));

export function notify(text) {
  clearTimeout(timer);
  byId("notice").hidden = !text;
  show(byId("notice"), text);
  if (text) timer = setTimeout(notify, NOTICE_MS);
}

/** With no error, the server has just answered. */
export function showTrouble(error) {
  byId("trouble").hidden = !error;
  document.body.classList.toggle("stale", Boolean(error));
  if (!error) return void (answeredAt = Date.now());
  const age = answeredAt ? `, so this is how things stood at ${timeOfDay(answeredAt)}` : "";
  show(byId("trouble"), `No answer from the server${age}. Trying again. (${error.message})`);
}
