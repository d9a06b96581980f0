// Going through a long list, a page at a time.

import { refreshNow } from "./pace.js";

export class Pager {
  /** Where each page up to the present one begins. */
  #starts = [""];
  #following = null;

  constructor(element) {
    this.element = element;
    [this.back, this.forward] = element.querySelectorAll("button");
    this.back.addEventListener("click", () => this.#go(this.#starts.length > 1 && this.#starts.slice(0, -1)));
    this.forward.addEventListener("click", () => this.#go(this.#following && [...this.#starts, this.#following]));
  }

  get start() {
    return this.#starts.at(-1);
  }

  rewind() {
    this.#go([""]);
  }

  /** The page that begins at `start` has come. The buttons are never disabled, which would take their focus. */
  show(start, following) {
    if (start !== this.start) return;
    this.#following = following;
    this.back.ariaDisabled = this.#starts.length === 1;
    this.forward.ariaDisabled = following === null;
    this.element.hidden = this.#starts.length === 1 && following === null;
  }

  #go(starts) {
    if (!starts) return;
    [this.#starts, this.#following] = [starts, null];
    refreshNow();
  }
}
