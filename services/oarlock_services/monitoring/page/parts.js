// Small pieces that several parts of the page are made of.

import { html } from "./dom.js";
import { nameOf } from "./words.js";

export const link = (id, text) => html("a", { href: `#${id}`, class: "name", "data-key": id }, text);

export const jobLink = (job) => link(job.id, nameOf(job));

export const badge = (state) => html("span", { class: `badge ${state}` }, state);

export const quiet = (text) => html("span", { class: "quiet" }, text);

export const empty = (text) => html("p", { class: "empty" }, text);

export const heading = (title, note) => html("div", { class: "heading" }, html("h2", {}, title), note && quiet(note));

export const tint = (colour) => `--colour: ${colour ?? "var(--quiet)"}`;

export function bar(done, total) {
  return total && html("span", { class: "bar" }, html("span", { style: `width: ${Math.min((100 * done) / total, 100)}%` }));
}

export function picker(id, name, colour) {
  const state = { role: "checkbox", "aria-checked": Boolean(colour), "aria-label": `Chart ${name}` };
  return html("button", { class: "pick", "data-toggle": id, "data-key": id, style: tint(colour), ...state });
}

/** A column is [title, class, what a row has in it]. */
export function table(columns, rows, keyOf) {
  const present = columns.filter(Boolean);
  const head = html("tr", {}, present.map(([title, kind]) => html("th", { class: kind }, title)));
  const cells = (row) => present.map(([, kind, of]) => html("td", { class: kind }, of(row)));
  const body = rows.map((row) => html("tr", { "data-key": keyOf(row) }, cells(row)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

/** Each is [name, value]. Those with no value are left out. */
export function facts(pairs) {
  const item = ([name, value]) => html("div", { "data-key": name }, html("dt", {}, name), html("dd", {}, value));
  return html("dl", {}, pairs.filter(([, value]) => value).map(item));
}

/** What a job is, or what a sweep's trials have in common. */
export function whatItIs({ command, settings }, without = []) {
  return html(
    "section",
    { class: "settings", "data-key": "settings" },
    html("h3", {}, "What it runs"),
    command && html("pre", { id: "command" }, command),
    facts(settings.others.filter(([name]) => !without.includes(name))),
  );
}
