// The jobs whose curves are overlaid. Until the viewer picks some, they are those that run or ran last.

import { parameter, setParameter } from "./address.js";
import { notify } from "./messages.js";
import { ask, NotFound } from "./server.js";

export const MOST_COMPARED = 8;
const AT_FIRST = 4;
const WHOLE_ID = /^[0-9a-f]{12}$/;
const COLOURS = Array.from({ length: MOST_COMPARED }, (_, at) => `var(--series-${at})`);

export class Comparison {
  /** Each is {id, colour, job, curves}. A job keeps its colour for as long as it stays. */
  #entries = [];
  #isPicked = false;

  get entries() {
    return this.#entries.filter((entry) => entry.job);
  }

  get #ids() {
    return this.#entries.map((entry) => entry.id);
  }

  colourOf(id) {
    return this.#entries.find((entry) => entry.id === id)?.colour;
  }

  followAddress() {
    const ids = parameter("compare")?.split(",").filter(Boolean);
    this.#isPicked = Boolean(ids);
    if (ids?.length > MOST_COMPARED) notify(`This address has ${ids.length} jobs. The first ${MOST_COMPARED} are shown.`);
    if (ids) this.#set(ids);
  }

  pick(ids) {
    this.#isPicked = true;
    this.#set(ids);
  }

  toggle(id) {
    notify("");
    if (this.#ids.includes(id)) this.pick(this.#ids.filter((other) => other !== id));
    else if (this.#ids.length < MOST_COMPARED) this.pick([...this.#ids, id]);
    else notify(`The charts hold ${MOST_COMPARED} jobs. Take one off first.`);
  }

  suggest(running, newest) {
    if (this.#isPicked) return;
    const ids = new Set([...running, ...newest.filter((job) => job.epoch || job.step || job.score)].map((job) => job.id));
    this.#set([...ids].slice(0, Math.max(running.length, AT_FIRST)));
  }

  async refresh() {
    const complaints = [];
    for (const entry of this.#entries) {
      try {
        await this.#fetch(entry);
      } catch (error) {
        if (!(error instanceof NotFound)) throw error;
        complaints.push(error.message);
        this.#entries = this.#entries.filter((other) => other !== entry);
      }
    }
    if (this.#isPicked && complaints.length) notify(`Left off the charts: ${complaints.join(" ")}`);
    this.#set(this.#ids);
  }

  async #fetch(entry) {
    if (!WHOLE_ID.test(entry.id)) entry.id = (await ask("find", { id: entry.id })).id;
    const job = (entry.job = await ask(`jobs/${entry.id}`));
    const stamp = [job.state, job.updated_at, job.step, job.epoch, job.score, job.restarts].join();
    if (entry.isWhole && stamp === entry.stamp) return;
    const { curves, is_whole } = await ask(`jobs/${entry.id}/curves`);
    Object.assign(entry, { curves, isWhole: is_whole, stamp });
  }

  #set(ids) {
    const wanted = [...new Set(ids)].slice(0, MOST_COMPARED);
    const kept = wanted.map((id) => this.#entries.find((entry) => entry.id === id));
    const free = COLOURS.filter((colour) => !kept.some((entry) => entry?.colour === colour));
    this.#entries = wanted.map((id, at) => kept[at] ?? { id, colour: free.shift(), curves: {} });
    if (this.#isPicked) setParameter("compare", wanted.join());
  }
}
