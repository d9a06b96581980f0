// The list of sweeps, and one sweep's trials in the panel.

import { offerActions } from "./actions.js";
import { MOST_COMPARED } from "./comparison.js";
import { byId, html, show } from "./dom.js";
import { badge, bar, facts, jobLink, link, picker, quiet, table, whatItIs } from "./parts.js";
import { ask } from "./server.js";
import { plain } from "./terminal.js";
import { duration, moment, nameOf, outOf, whole } from "./words.js";

export function showSweeps(sweeps, now, isFirstPage) {
  byId("sweeps-part").hidden = !sweeps.length && isFirstPage;
  const trials = ({ ended_trials: done, planned_trials: total }) => [bar(done, total), quiet(outOf(done, total))];
  const columns = [
    ["Sweep", "job", (sweep) => html("p", {}, jobLink(sweep))],
    sweeps.some((sweep) => sweep.owner) && ["Owner", "roomy owner", (sweep) => sweep.owner],
    ["State", "", (sweep) => badge(sweep.state)],
    ["Trials ended", "roomy", trials],
    ["Best", "roomy latest", best],
    ["Submitted", "number", (sweep) => `${duration(now - sweep.submitted_at)} ago`],
  ];
  show(byId("sweeps"), table(columns, sweeps, (sweep) => sweep.id));
}

function best({ best, metric, varied }) {
  return best && `${metric} ${best.score} with ${varied.map((name, at) => `${name}=${best.values[at]}`).join(", ")}`;
}

export class SweepDetail {
  constructor(id, comparison) {
    Object.assign(this, { id, comparison });
  }

  async refresh() {
    const sweep = await ask(`sweeps/${this.id}`);
    show(byId("job-name"), nameOf(sweep));
    show(byId("state"), badge(sweep.state), plain(sweep.detail));
    offerActions("sweep", sweep);
    const known = facts([
      ["Sweep", sweep.id],
      ["Owner", sweep.owner],
      ["Goal", `${sweep.maximize ? "highest" : "lowest"} ${sweep.metric}`],
      ...sweep.varied.map((name, at) => [`Varies ${name}`, sweep.ranges[at]]),
      ["Trials ended", outOf(sweep.ended_trials, sweep.planned_trials)],
      ["At a time", sweep.parallel && whole(sweep.parallel)],
      ["Poor trials", sweep.stop_early && "are stopped early"],
      ["Submitted", moment(sweep.submitted_at)],
      ["Ended", moment(sweep.ended_at)],
    ]);
    show(byId("job"), known, sweep.trials.length && this.#trials(sweep), whatItIs(sweep, sweep.varied));
  }

  #trials(sweep) {
    const { trials } = sweep;
    const name = (trial) => `trial ${trial.number}`;
    const pick = (trial) => trial.job_id && picker(trial.job_id, name(trial), this.comparison.colourOf(trial.job_id));
    const score = (trial) => [trial.score, trial.number === sweep.best?.number && [" ", badge("best")]];
    const columns = [
      ["Chart", "", pick],
      ["Trial", "", (trial) => (trial.job_id ? link(trial.job_id, name(trial)) : name(trial))],
      [sweep.metric, "", score],
      ...sweep.varied.map((varied, at) => [varied, "value", (trial) => html("p", {}, trial.values[at])]),
      ["State", "", (trial) => badge(trial.state)],
      trials.some((trial) => trial.detail) && ["Why", "value quiet", (trial) => html("p", {}, plain(trial.detail))],
    ];
    const first = trials.filter((trial) => trial.job_id && trial.score).slice(0, MOST_COMPARED);
    const cut = sweep.made_trials > trials.length ? `; the first ${trials.length} of ${whole(sweep.made_trials)}` : "";
    const ids = first.map((trial) => trial.job_id).join();
    return html(
      "section",
      { id: "trials" },
      html(
        "div",
        { class: "heading" },
        html("h3", {}, "Trials"),
        quiet(`Those under way, then the best${cut}`),
        first.length > 1 && html("button", { "data-compare": ids }, `Compare the first ${first.length}`),
      ),
      html("div", { class: "sideways", tabindex: 0 }, table(columns, trials, (trial) => trial.number)),
    );
  }
}
