// A job's files, and downloading them.

import { attempt } from "./actions.js";
import { byId, html, show } from "./dom.js";
import { refreshNow } from "./pace.js";
import { quiet } from "./parts.js";
import { ask, tell } from "./server.js";
import { bytes, counted, hasEnded, whole } from "./words.js";

/** Listing a running job's files takes the server a walk through its folder. */
const FRESH_MS = 6000;
const [section, search] = [byId("files"), byId("file-search")];

search.addEventListener("input", refreshNow);
section.addEventListener("click", ({ target }) => {
  if (target.matches("button")) attempt(() => download(section.dataset.job, target.dataset.key));
});

/** With no name, all of them. The address is good for this one download. */
async function download(id, name) {
  const { address } = await tell(`jobs/${id}/download`, { name });
  html("a", { href: address, download: "" }).click();
}

export class Files {
  #stamp = null;

  constructor(id) {
    section.dataset.job = this.id = id;
    search.value = "";
  }

  async refresh(job) {
    const stamp = [job.state, job.checkpoint_step, search.value, Math.floor(Date.now() / FRESH_MS)].join();
    if (stamp === this.#stamp) return;
    const { files, found, count, size } = await ask(`jobs/${this.id}/files`, { search: search.value });
    this.#stamp = stamp;
    section.hidden = !count;
    search.hidden = !search.value && count <= files.length;
    show(byId("files-note"), `${counted(count, "file")}, ${bytes(size)}${hasEnded(job) ? "" : " so far"}`);
    const more = found > files.length && html("li", {}, quiet(`And ${whole(found - files.length)} more. Search for them.`));
    show(byId("file-list"), files.map(row), more, !found && html("li", {}, quiet("No file matches.")));
  }
}

function row({ name, size, link }) {
  // A link that leads to no other output has nothing to send.
  if (link && !size) return html("li", {}, html("span", { class: "name" }, name), quiet(`link to ${link}`));
  const button = html("button", { class: "text name", "data-key": name, "aria-label": `Download ${name}` }, name);
  return html("li", { "data-key": name }, button, quiet(bytes(size)));
}
