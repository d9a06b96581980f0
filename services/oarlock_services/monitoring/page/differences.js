// The settings that the compared jobs do not all share.

import { byId, html, show } from "./dom.js";
import { jobLink, quiet, table, tint } from "./parts.js";

export function showDifferences(entries) {
  byId("differences").hidden = entries.length < 2;
  const rows = entries.map(({ job, colour }) => {
    return { job, colour, settings: new Map([...job.settings.of_command, ...job.settings.others]) };
  });
  const names = new Set(rows.flatMap((row) => [...row.settings.keys()]));
  const differing = [...names].filter((name) => new Set(rows.map((row) => row.settings.get(name))).size > 1);
  const columns = [
    ["Job", "label", ({ job, colour }) => html("p", { style: tint(colour) }, html("i", { class: "dot" }), jobLink(job))],
    ...differing.map((name) => [name, "value", ({ settings }) => html("p", {}, settings.get(name) ?? quiet("–"))]),
    rows.some(({ job }) => job.score) && ["Latest", "value", ({ job }) => html("p", {}, job.score)],
  ];
  const same = html("p", { class: "quiet" }, "No setting does. Their code, data and variables' values are not compared.");
  show(byId("differing"), differing.length ? table(columns, rows, ({ job }) => job.id) : same);
}
