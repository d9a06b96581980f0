// One job, in the panel: its state, what it is, its failure, its files and the end of its log.

import { offerActions } from "./actions.js";
import { byId, html, show } from "./dom.js";
import { Files } from "./files.js";
import { Log } from "./log.js";
import { all } from "./pace.js";
import { badge, facts, link, whatItIs } from "./parts.js";
import { ask } from "./server.js";
import { plain } from "./terminal.js";
import { duration, moment, nameOf, outOf, speed, whole, workersOf } from "./words.js";

export class JobDetail {
  constructor(id) {
    Object.assign(this, { id, files: new Files(id), log: new Log(id) });
  }

  async refresh() {
    const job = await ask(`jobs/${this.id}`);
    show(byId("job-name"), nameOf(job));
    show(byId("state"), badge(job.state), !job.failure && plain(job.waiting || job.detail));
    offerActions("job", job);
    show(byId("job"), job.failure && failure(job.failure), facts(factsOf(job)), whatItIs(job, ["workers", "shards"]));
    await all([this.files.refresh(job), this.log.refresh(job)]);
  }
}

function factsOf(job) {
  return [
    ["Id", job.id],
    ["Owner", job.owner],
    ["Sweep", job.sweep_id && [link(job.sweep_id, job.sweep_id), `, trial ${job.trial}`]],
    ["Workers", workersOf(job)],
    ["Shards", whole(job.shards)],
    ["Priority", String(job.priority)],
    ["Epoch", job.epoch && outOf(job.epoch, job.epochs)],
    ["Step", job.step && outOf(job.step, job.steps)],
    ["Speed", job.state === "running" && speed(job)],
    ["Latest", job.score],
    ["Checkpoint", job.checkpoint_step && `step ${whole(job.checkpoint_step)}`],
    ["Restarts", job.restarts && whole(job.restarts)],
    ["Ran for", job.started_at && duration(job.seconds)],
    ["Submitted", moment(job.submitted_at)],
    ["Started", moment(job.started_at)],
    ["Ended", moment(job.ended_at)],
  ];
}

function failure({ message, worker, traceback }) {
  return html(
    "section",
    { class: "failure" },
    html("h3", { class: "bad" }, worker === null ? "Failure" : `Failure in worker ${worker}`),
    html("p", {}, plain(message)),
    traceback && html("pre", { id: "traceback", tabindex: 0 }, plain(traceback)),
  );
}
