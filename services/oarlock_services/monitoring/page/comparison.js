// The jobs whose curves are overlaid. Until the viewer picks some, they are those that run or ran last.

import { ask, NotFound } from "./server.js";

export const MOST_COMPARED = 8;
const AT_FIRST = 4;

export class Comparison {
  /** By id: {colour, job, curves}. A job keeps its colour for as long as it stays. */
  #entries = new Map();
  #isPicked = false;

  get entries() {
    return [...this.#entries.values()].filter((entry) => entry.job);
  }

  colourOf(id) {
    return this.#entries.get(id)?.colour;
  }

  toggle(id) {
    this.#isPicked = true;
    if (!this.#entries.delete(id)) this.#add(id);
  }

  suggest(running, newest) {
    if (this.#isPicked) return;
    const others = new Set([...running, ...newest.filter((job) => job.epoch)].map((job) => job.id));
    const ids = [...others].slice(0, Math.min(Math.max(running.length, AT_FIRST), MOST_COMPARED));
    for (const id of this.#entries.keys()) if (!ids.includes(id)) this.#entries.delete(id);
    for (const id of ids) if (!this.#entries.has(id)) this.#add(id);
  }

  async refresh() {
    for (const [id, entry] of [...this.#entries]) {
      try {
        entry.job = await ask(`jobs/${id}`);
        const stamp = [entry.job.state, entry.job.step, entry.job.epoch, entry.job.score].join();
        if (entry.isWhole && stamp === entry.stamp) continue;
        const { curves, is_whole } = await ask(`jobs/${id}/curves`);
        Object.assign(entry, { curves, isWhole: is_whole, stamp });
      } catch (error) {
        if (!(error instanceof NotFound)) throw error;
        this.#entries.delete(id);
      }
    }
  }

  #add(id) {
    if (this.#entries.size === MOST_COMPARED) this.#entries.delete(this.#entries.keys().next().value);
    const taken = [...this.#entries.values()].map((entry) => entry.colour);
    const colours = Array.from({ length: MOST_COMPARED }, (_, at) => `var(--series-${at})`);
    this.#entries.set(id, { colour: colours.find((colour) => !taken.includes(colour)), curves: {} });
  }
}
