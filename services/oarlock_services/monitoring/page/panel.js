// The panel that shows one job or one sweep. The address's fragment says which.

import { fragment, setFragment } from "./address.js";
import { resetActions } from "./actions.js";
import { JobDetail } from "./detail.js";
import { byId, show } from "./dom.js";
import { notify, putMessagesIn } from "./messages.js";
import { empty } from "./parts.js";
import { ask, hasToken, NotFound } from "./server.js";
import { SweepDetail } from "./sweeps.js";

const panel = document.querySelector("dialog");
/** {id, detail}. The id is as the address has it, and there is no detail until the server has found it. */
let shown = null;

panel.addEventListener("close", () => {
  if (panel.open) return;
  putMessagesIn(document.body);
  notify("");
  // One that closes for lack of a token opens again once there is one.
  if (hasToken() && fragment() === shown?.id) setFragment("");
  shown = null;
});
panel.addEventListener("click", (event) => {
  if (event.target === panel && event.clientX < panel.offsetLeft) panel.close();
});
byId("close").addEventListener("click", () => panel.close());

export const closePanel = () => panel.close();

export async function refreshPanel(comparison) {
  const id = fragment();
  if (!id) return panel.close();
  if (shown?.id !== id) open(id);
  const present = shown;
  try {
    if (!present.detail) {
      const found = await ask("find", { id });
      present.detail = found.kind === "job" ? new JobDetail(found.id) : new SweepDetail(found.id, comparison);
      // A prefix may come to fit a second job.
      if (fragment() === id) setFragment((present.id = found.id));
    }
    await present.detail.refresh();
  } catch (error) {
    if (!(error instanceof NotFound)) throw error;
    showOnly(error.message);
  }
}

function open(id) {
  if (shown) notify("");
  shown = { id };
  show(byId("job-name"), id);
  showOnly("");
  if (!panel.open) panel.showModal();
  else byId("close").focus();
  panel.scrollTop = 0;
  putMessagesIn(panel);
}

function showOnly(why) {
  resetActions();
  show(byId("state"));
  show(byId("job"), why && empty(why));
  byId("files").hidden = byId("log-part").hidden = true;
}
