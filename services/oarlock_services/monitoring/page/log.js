// The end of a job's log, which follows new lines unless the viewer has scrolled up.

import { byId, html, show } from "./dom.js";
import { ask } from "./server.js";
import { plain } from "./terminal.js";

const MOST_CHARACTERS = 2 ** 18;
const log = byId("log");
let isFollowing = true;
let lastTop = 0;

function follow() {
  if (isFollowing) log.scrollTop = log.scrollHeight;
  lastTop = log.scrollTop;
}

log.addEventListener("scroll", () => {
  // Its end also goes out of sight when what is above it grows.
  isFollowing = log.scrollTop + log.clientHeight >= log.scrollHeight - 20 || (isFollowing && log.scrollTop >= lastTop);
});
new ResizeObserver(follow).observe(log);

export class Log {
  #after = 0;
  #isCut = false;

  constructor(id) {
    this.id = id;
    isFollowing = true;
    show(log);
  }

  async refresh(job) {
    const { chunks, after, is_cut } = await ask(`jobs/${this.id}/log`, { after: this.#after });
    byId("log-part").hidden = false;
    if (is_cut) show(log);
    for (const [worker, text] of chunks) {
      log.append(html("div", job.workers > 1 ? { "data-worker": `worker ${worker}` } : {}, plain(text)));
    }
    let excess = log.textContent.length - MOST_CHARACTERS;
    this.#isCut ||= is_cut || excess > 0;
    for (; excess > 0; log.firstChild.remove()) excess -= log.firstChild.textContent.length;
    this.#after = after;
    show(byId("log-note"), this.#isCut ? `Its end. For all of it: oarlock logs ${this.id}` : !after && "Empty");
    follow();
  }
}
