// One job, in a panel: its facts, its failure and the end of its log. The address's fragment says which.

import { byId, html, show } from "./dom.js";
import { ask, NotFound } from "./server.js";
import { badge } from "./tables.js";
import { moment, nameOf, position, whole, workersOf } from "./words.js";

const MOST_LOG_CHARACTERS = 2 ** 18;
const panel = document.querySelector("dialog");
let shown = null;

panel.addEventListener("close", () => {
  if (!panel.open) history.replaceState(null, "", location.pathname);
});
panel.addEventListener("click", (event) => event.clientX && event.clientX < panel.offsetLeft && panel.close());
byId("close").addEventListener("click", () => panel.close());

export async function refreshDetail() {
  const id = location.hash.match(/^#(\w+)$/)?.[1];
  if (!id) return panel.close();
  if (shown?.id !== id || !panel.open) {
    shown = { id, after: 0 };
    byId("job-name").textContent = id;
    for (const part of ["job", "log", "log-note"]) show(byId(part));
    if (!panel.open) panel.showModal();
  }
  try {
    const [job, log] = await Promise.all([ask(`jobs/${id}`), ask(`jobs/${id}/log`, { after: shown.after })]);
    showJob(job);
    addToLog(log, job);
  } catch (error) {
    if (!(error instanceof NotFound)) throw error;
    show(byId("job"), html("p", { class: "empty" }, error.message));
  }
}

function showJob(job) {
  const facts = [
    ["Id", job.id],
    ["Kind", job.kind],
    ["Workers", workersOf(job)],
    ["Shards", whole(job.shards)],
    ["Priority", String(job.priority)],
    ["Progress", position(job)],
    ["Step", job.steps && `${whole(job.step)} of ${whole(job.steps)}`],
    ["Latest", job.score],
    ["Checkpoint", job.checkpoint_step && `step ${whole(job.checkpoint_step)}`],
    ["Restarts", job.restarts && whole(job.restarts)],
    ["Submitted", moment(job.submitted_at)],
    ["Started", moment(job.started_at)],
    ["Ended", moment(job.ended_at)],
  ].filter(([, value]) => value);
  show(byId("job-name"), nameOf(job));
  show(
    byId("job"),
    html("p", { class: "state" }, badge(job.state), !job.failure && (job.waiting || job.detail)),
    html("dl", {}, facts.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
    job.failure && failure(job.failure),
  );
}

function failure({ message, worker, traceback }) {
  return html(
    "section",
    { class: "failure" },
    html("h3", { class: "bad" }, worker === null ? "Failure" : `Failure in worker ${worker}`),
    html("p", {}, message),
    traceback && html("pre", { id: "traceback", tabindex: 0 }, traceback),
  );
}

function addToLog({ chunks, after, is_cut }, job) {
  const log = byId("log");
  const isFollowing = log.scrollTop + log.clientHeight >= log.scrollHeight - 20;
  if (is_cut) show(log);
  for (const [worker, text] of chunks) {
    // Terminal colours would show as litter.
    const plain = text.replace(/\x1b\[[0-9;]*[A-Za-z]/g, "");
    log.append(html("div", job.workers > 1 ? { "data-worker": `worker ${worker}` } : {}, plain));
  }
  let excess = log.textContent.length - MOST_LOG_CHARACTERS;
  shown.isCut ||= is_cut || excess > 0;
  for (; excess > 0; log.firstChild.remove()) excess -= log.firstChild.textContent.length;
  shown.after = after;
  show(byId("log-note"), shown.isCut ? `Its end. For all of it: oarlock logs ${job.id}` : !after && "Empty");
  if (isFollowing) log.scrollTop = log.scrollHeight;
}
