// Cancelling and resuming what the panel shows. The server decides who may: this only hides what it would refuse.

import { byId, show } from "./dom.js";
import { notify } from "./messages.js";
import { refreshNow } from "./pace.js";
import { Refused, tell, WrongToken } from "./server.js";
import { hasEnded } from "./words.js";

/** The last state that the server gave of the job or sweep, and its `path` there. */
let subject = null;
/** The form that asks whether the viewer means it, if one is open: "cancel" or "resume". */
let asking = null;
let isSending = false;
let isCancelling = false;

export function resetActions() {
  [subject, asking, isCancelling] = [null, null, false];
  draw();
}

export function offerActions(kind, latest) {
  if (subject && hasEnded(subject) !== hasEnded(latest)) [asking, isCancelling] = [null, false];
  subject = { ...latest, what: kind, path: `${kind}s/${latest.id}` };
  draw();
}

/** Whether `work` was done. If not, the viewer is told why. */
export async function attempt(work) {
  notify("");
  try {
    await work();
    return true;
  } catch (error) {
    if (error instanceof Refused) notify(error.message);
    else if (!(error instanceof WrongToken)) notify(`No answer, so it may or may not have been done. (${error.message})`);
    return false;
  } finally {
    refreshNow();
  }
}

function draw() {
  const focused = document.activeElement;
  const may = Boolean(subject?.may_change);
  const isEnding = may && !hasEnded(subject) && (isCancelling || subject.is_cancelling);
  byId("cancel").hidden = !may || hasEnded(subject) || isEnding || asking !== null;
  byId("resume").hidden = !may || !hasEnded(subject) || subject.what !== "job" || asking !== null;
  byId("cancelling").hidden = !isEnding;
  for (const name of ["cancel", "resume"]) byId(`${name}-form`).hidden = !may || asking !== name;
  if (may) show(byId("cancel"), `Cancel ${subject.what}`);
  if (focused.closest("#actions, .asking") && !focused.checkVisibility()) byId("state").focus();
}

function ask(name) {
  asking = name;
  draw();
  byId(`${name}-form`).querySelector("label:not([hidden]) input, [type=reset]").focus();
}

async function send(name, body) {
  if (isSending) return;
  const { path } = subject;
  isSending = true;
  const isDone = await attempt(() => tell(`${path}/${name}`, body));
  isSending = false;
  if (!isDone || subject?.path !== path) return;
  [asking, isCancelling] = [null, name === "cancel" && !hasEnded(subject)];
  draw();
}

/** An input gives text without line breaks, so only what the viewer has changed is sent. */
function changed(input) {
  return input.value === input.dataset.given ? undefined : input.value;
}

function prefill(input, value, isWanted) {
  input.disabled = input.closest("label").hidden = !isWanted;
  input.value = value ?? "";
  input.dataset.given = input.value;
}

byId("cancel").addEventListener("click", () => {
  const consequence = subject.what === "job" ? "It can be resumed later." : "Its trials are cancelled too.";
  show(byId("cancel-question"), `Cancel this ${subject.what}? ${consequence}`);
  ask("cancel");
});
byId("resume").addEventListener("click", () => {
  const isModel = subject.kind === "model";
  show(byId("resume-question"), isModel ? "It goes on from its last checkpoint." : "It starts again among its files.");
  prefill(byId("epochs"), subject.planned_epochs, isModel);
  prefill(byId("arguments"), subject.arguments, subject.arguments !== null);
  ask("resume");
});
byId("cancel-form").addEventListener("submit", () => send("cancel"));
byId("resume-form").addEventListener("submit", () => {
  const epochs = changed(byId("epochs"));
  send("resume", { epochs: epochs && Number(epochs), arguments: changed(byId("arguments")) });
});
for (const form of document.querySelectorAll(".asking")) {
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => {
    const opener = byId(asking);
    asking = null;
    draw();
    opener.focus();
  });
}
