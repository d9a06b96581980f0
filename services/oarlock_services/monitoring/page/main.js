// Signing in, and keeping the page current.

import { parameter, setParameter } from "./address.js";
import { Comparison } from "./comparison.js";
import { showCurves } from "./curves.js";
import { showDifferences } from "./differences.js";
import { byId, show } from "./dom.js";
import { showTrouble } from "./messages.js";
import { all, nextRefresh, refreshNow } from "./pace.js";
import { Pager } from "./pager.js";
import { closePanel, refreshPanel } from "./panel.js";
import { ask, forgetToken, hasToken, keepToken, WrongToken } from "./server.js";
import { showSteps } from "./steps.js";
import { showSweeps } from "./sweeps.js";
import { showCounts, showJobs, showQueue, showWorkers } from "./tables.js";
import { setReaders } from "./tip.js";

const main = document.querySelector("main");
const comparison = new Comparison();
const [jobPages, sweepPages] = [new Pager(byId("job-pages")), new Pager(byId("sweep-pages"))];

async function refresh() {
  const [search, jobsStart, sweepsStart] = [byId("search").value, jobPages.start, sweepPages.start];
  const [overview, jobs, sweeps] = await all([
    ask("overview"),
    ask("jobs", { search, before: jobsStart }),
    ask("sweeps", { before: sweepsStart }),
    refreshPanel(comparison),
  ]);
  main.hidden = byId("account").hidden = false;
  byId("sign-in").hidden = true;
  const { name, read_only } = overview.caller;
  show(byId("caller"), name || "The server's token", read_only && " (read-only)");
  if (!search && !jobsStart) comparison.suggest(overview.running, jobs.jobs);
  if (search === byId("search").value) jobPages.show(jobsStart, jobs.before);
  sweepPages.show(sweepsStart, sweeps.before);
  byId("gpu-note").hidden = overview.device !== "gpu";
  showCounts(overview.counts);
  showWorkers(overview, comparison);
  showQueue(overview);
  showSweeps(sweeps.sweeps, overview.now, !sweepsStart);
  showJobs(jobs.jobs, overview.now, comparison);
  await comparison.refresh();
  showComparison();
}

function showComparison() {
  if (main.hidden) return;
  const { entries } = comparison;
  showDifferences(entries);
  setReaders(new Map([...showCurves(entries), ...showSteps(entries)]));
}

function askForToken(why) {
  forgetToken();
  closePanel();
  main.hidden = byId("account").hidden = byId("trouble").hidden = true;
  byId("sign-in").hidden = false;
  show(byId("counts"));
  show(byId("refusal"), why);
  byId("token").focus();
}

function followAddress() {
  comparison.followAddress();
  byId("log-scale").checked = parameter("log") !== null;
  const search = parameter("search") ?? "";
  if (byId("search").value !== search) jobPages.rewind();
  byId("search").value = search;
  refreshNow();
}

/** One refresh at a time, so that a slow server is never sent a pile of them. */
async function keepCurrent() {
  for (;;) {
    await nextRefresh();
    if (!hasToken() || document.hidden) continue;
    try {
      await refresh();
      showTrouble(null);
    } catch (error) {
      if (error instanceof WrongToken) askForToken("The server refused that token.");
      else showTrouble(error);
    }
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  byId("token").value = "";
  show(byId("refusal"));
  refreshNow();
});
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});
byId("search").addEventListener("input", ({ target }) => {
  setParameter("search", target.value || null);
  jobPages.rewind();
});
byId("log-scale").addEventListener("change", ({ target }) => {
  setParameter("log", target.checked ? "1" : null);
  showComparison();
});
addEventListener("click", ({ target }) => {
  const { toggle, compare } = target.closest("[data-toggle], [data-compare]")?.dataset ?? {};
  if (toggle) comparison.toggle(toggle);
  else if (compare !== undefined) {
    comparison.pick(compare.split(",").filter(Boolean));
    closePanel();
    byId("curves").focus();
  } else return;
  refreshNow();
});
addEventListener("resize", showComparison);
addEventListener("popstate", followAddress);
document.addEventListener("visibilitychange", refreshNow);

if (!hasToken()) askForToken("");
followAddress();
keepCurrent();
