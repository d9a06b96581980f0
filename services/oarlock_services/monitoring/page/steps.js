// Where the compared jobs' steps' time goes.

import { byId, html, show } from "./dom.js";
import { jobLink, quiet, tint } from "./parts.js";
import { briefly } from "./words.js";

const RECENT_POINTS = 10;
const PARTS = ["data", "compute", "custom_operators", "exchange", "update", "metrics"];

/** Gives a reader for each bar. */
export function showSteps(entries) {
  const timed = entries.map((entry) => ({ ...entry, ...timesOf(entry.curves) })).filter(({ total }) => total > 0);
  const seen = PARTS.filter((part) => timed.some(({ parts }) => parts.some((each) => each.part === part)));
  const keys = seen.map((part) => html("span", { class: part }, html("i", { class: "dot" }), spaced(part)));
  byId("steps").hidden = !timed.length;
  show(
    byId("step-bars"),
    html("div", { class: "heading" }, html("h2", {}, "Where a step's time goes"), html("div", { class: "keys" }, keys)),
    timed.map(stepBar),
  );
  return timed.map(({ id, parts }) => [id, { stops: [0], readingsAt: () => parts.map(reading) }]);
}

function timesOf(curves) {
  const all = PARTS.map((part) => ({ part, seconds: recentMedian(curves[`step_seconds/${part}`] ?? []) }));
  const total = all.reduce((sum, { seconds }) => sum + seconds, 0);
  const parts = all.filter(({ seconds }) => seconds > 0).map((each) => ({ ...each, share: each.seconds / total }));
  return { total, parts };
}

function stepBar({ id, job, colour, parts, total }) {
  const piece = ({ part, share }) =>
    html("div", { class: part, style: `flex-grow: ${share * 100}` }, html("span", {}, percent(share)));
  return html(
    "div",
    { class: "step", "data-key": id, style: tint(colour) },
    html("p", {}, html("i", { class: "dot" }), jobLink(job)),
    html("div", { class: "pieces", "data-reader": id, tabindex: 0 }, parts.map(piece)),
    html("b", {}, briefly(total)),
  );
}

function reading({ part, seconds, share }) {
  const [dot, time] = [html("i", { class: "dot" }), html("b", {}, briefly(seconds))];
  return html("p", { class: part }, dot, spaced(part), time, quiet(percent(share)));
}

/** A mean would be swamped by the first step after each start, which plans and compiles. */
function recentMedian(points) {
  const recent = points.slice(-RECENT_POINTS).map(([, y]) => y);
  return recent.sort((a, b) => a - b)[Math.floor((recent.length - 1) / 2)] ?? 0;
}

const percent = (share) => `${Math.round(share * 100)}%`;

const spaced = (part) => part.replace("_", " ");
