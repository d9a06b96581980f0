// The workers, the queue and the list of jobs.

import { byId, html, show } from "./dom.js";
import { badge, bar, empty, heading, jobLink, picker, quiet, table, tint } from "./parts.js";
import { plain } from "./terminal.js";
import { counted, duration, nameOf, position, speed, whole, workersOf } from "./words.js";

const STATES = ["running", "starting", "queued", "succeeded", "failed", "cancelled"];
const MOST_TILES = 256;

export function showCounts(counts) {
  const present = STATES.filter((state) => counts[state]);
  show(byId("counts"), present.map((state) => html("span", {}, html("b", {}, whole(counts[state])), ` ${state}`)));
}

export function showWorkers({ device, workers, free_workers, running }, comparison) {
  const holders = running.flatMap((job) => Array(job.running_workers).fill(job)).concat(Array(free_workers).fill(null));
  const tiles = holders.slice(0, MOST_TILES).map((job) => {
    if (!job) return html("span", { class: "tile free", title: "free" });
    const style = tint(comparison.colourOf(job.id));
    return html("a", { class: "tile", href: `#${job.id}`, title: nameOf(job), tabindex: -1, style });
  });
  const rows = running.map((job) => {
    const facts = job.state === "running" ? [position(job), speed(job)] : [job.state];
    const holds = [job.owner, counted(job.running_workers, "worker")].filter(Boolean).join(" · ");
    return html(
      "li",
      { "data-key": job.id, style: tint(comparison.colourOf(job.id)) },
      html("p", {}, html("i", { class: "dot" }), jobLink(job), quiet(holds)),
      quiet(facts.filter(Boolean).join(" · ")),
      job.waiting && html("p", { class: "waiting quiet" }, job.waiting),
      progressBar(job),
    );
  });
  show(
    byId("workers"),
    heading("Workers", `${whole(workers - free_workers)} of ${counted(workers, `${device.toUpperCase()} worker`)} busy`),
    html("div", { class: "tiles" }, tiles),
    rows.length ? html("ul", {}, rows) : empty("No job is running."),
  );
}

export function showQueue({ queue, waiting }) {
  const rows = queue.map((job, at) => {
    const needs = `${workersOf(job)} worker${job.workers === 1 ? "" : "s"}`;
    return html(
      "li",
      { "data-key": job.id },
      html("p", {}, html("span", { class: "place" }, whole(at + 1)), jobLink(job)),
      quiet([job.owner, job.priority && `priority ${job.priority}`, needs].filter(Boolean).join(" · ")),
      html("p", { class: "reason quiet" }, plain(job.detail)),
    );
  });
  const note = waiting > queue.length ? `the first ${queue.length} of ${whole(waiting)}` : `${whole(waiting)} waiting`;
  show(
    byId("queue"),
    heading("Queue", note),
    rows.length ? html("ul", {}, rows) : empty("No job is waiting."),
  );
}

export function showJobs(jobs, now, comparison) {
  if (!jobs.length) {
    const text = byId("search").value ? "No job matches." : "No jobs yet. Submit one, or try: oarlock submit train.py";
    return show(byId("jobs"), empty(text));
  }
  const latest = (job) => (job.state === "failed" ? html("span", { class: "bad" }, plain(job.detail)) : job.score);
  const columns = [
    ["Chart", "", (job) => picker(job.id, nameOf(job), comparison.colourOf(job.id))],
    ["Job", "job", (job) => html("p", {}, jobLink(job), job.name && html("code", { class: "quiet roomy" }, job.id))],
    jobs.some((job) => job.owner) && ["Owner", "roomy owner", (job) => job.owner],
    ["State", "", (job) => badge(job.state)],
    ["Progress", "roomy", (job) => [progressBar(job), quiet(position(job))]],
    ["Latest", "roomy latest", latest],
    ["Workers", "roomy number", workersOf],
    ["Ran for", "roomy number", (job) => job.started_at && duration(job.seconds)],
    ["Submitted", "number", (job) => `${duration(now - job.submitted_at)} ago`],
  ];
  show(byId("jobs"), table(columns, jobs, (job) => job.id));
}

const progressBar = (job) => (job.steps ? bar(job.step, job.steps) : bar(job.epoch, job.epochs));
