// Signing in, and keeping the page current.

import { Comparison } from "./comparison.js";
import { showCurves, showTip } from "./curves.js";
import { refreshDetail } from "./detail.js";
import { byId, show } from "./dom.js";
import { ask, forgetToken, hasToken, keepToken, Refused } from "./server.js";
import { showCounts, showJobs, showQueue, showWorkers } from "./tables.js";

const PERIOD_MS = 2000;
const main = document.querySelector("main");
const comparison = new Comparison();
/** Where each page of jobs up to the present one begins. */
let pages = [""];
let older = null;
let wake = () => {};
let isWanted = false;

function refreshNow() {
  isWanted = true;
  wake();
}

async function refresh() {
  const query = { search: byId("search").value, before: pages.at(-1) };
  const [overview, list] = await Promise.all([ask("overview"), ask("jobs", query), refreshDetail()]);
  main.hidden = byId("sign-out").hidden = false;
  byId("sign-in").hidden = true;
  if (!query.search && !query.before) comparison.suggest(overview.running, list.jobs);
  older = list.before;
  byId("older").disabled = older === null;
  byId("newer").disabled = pages.length === 1;
  byId("gpu-note").hidden = overview.device !== "gpu";
  showCounts(overview.counts);
  showWorkers(overview, comparison);
  showQueue(overview);
  showJobs(list.jobs, overview.now, comparison);
  await comparison.refresh();
  showCurves(comparison.entries);
}

function askForToken(why) {
  forgetToken();
  document.querySelector("dialog").close();
  main.hidden = byId("sign-out").hidden = byId("trouble").hidden = true;
  byId("sign-in").hidden = false;
  show(byId("counts"));
  show(byId("refusal"), why);
  byId("token").focus();
}

/** One refresh at a time, so that a slow server is never sent a pile of them. */
async function keepCurrent() {
  for (;;) {
    isWanted = false;
    try {
      if (hasToken() && !document.hidden) await refresh();
      byId("trouble").hidden = true;
    } catch (error) {
      if (error instanceof Refused) askForToken("The server refused that token.");
      else {
        byId("trouble").hidden = false;
        show(byId("trouble"), `No answer from the server, so this may be out of date. Trying again. (${error.message})`);
      }
    }
    if (!isWanted) await new Promise((resolve) => setTimeout((wake = resolve), PERIOD_MS));
  }
}

function on(target, type, act) {
  target.addEventListener(type, (event) => {
    act(event);
    refreshNow();
  });
}

on(byId("sign-in"), "submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  byId("token").value = "";
});
on(byId("search"), "input", () => (pages = [""]));
on(byId("older"), "click", () => older !== null && older !== pages.at(-1) && pages.push(older));
on(byId("newer"), "click", () => pages.length > 1 && pages.pop());
main.addEventListener("click", (event) => {
  const id = event.target.closest("[data-toggle]")?.dataset.toggle;
  if (!id) return;
  comparison.toggle(id);
  refreshNow();
});
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});
byId("log-scale").addEventListener("change", () => showCurves(comparison.entries));
addEventListener("resize", () => main.hidden || showCurves(comparison.entries));
addEventListener("hashchange", refreshNow);
document.addEventListener("visibilitychange", refreshNow);
document.body.addEventListener("pointermove", showTip);

if (!hasToken()) askForToken("");
keepCurrent();
