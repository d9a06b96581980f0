// The values behind a picture, for a mouse, a finger or the keyboard.
//
// An element with data-reader is read by the reader of that name. A reader has `stops`, the places that can be read, in
// order; `readingsAt(stop)`; and, if it has several stops, `pixelOf(stop)`.

import { byId, show } from "./dom.js";

const GAP = 8;
const [tip, cursor] = [byId("tip"), byId("cursor")];
let readers = new Map();
/** {element, stop}, and for a mouse its `y`. */
let shown = null;

export function setReaders(named) {
  readers = named;
  draw();
}

const readerOf = (element) => element?.isConnected && readers.get(element.dataset.reader);

const nearest = (values, distance) => values.reduce((best, each) => (distance(each) < distance(best) ? each : best));

function read(what) {
  shown = what;
  draw();
}

function draw() {
  const reader = readerOf(shown?.element);
  tip.hidden = !reader;
  cursor.hidden = !reader?.pixelOf;
  if (!reader) return;
  shown.stop = nearest(reader.stops, (stop) => Math.abs(stop - shown.stop));
  show(tip, reader.readingsAt(shown.stop));
  const box = (shown.element.querySelector("svg") ?? shown.element).getBoundingClientRect();
  const x = box.left + (reader.pixelOf?.(shown.stop) ?? box.width / 2);
  cursor.style.cssText = `left: ${x + scrollX}px; top: ${box.top + scrollY}px; height: ${box.height}px`;
  // Above the picture where there is room, since a hand covers what is below.
  const fitsAbove = box.top > tip.offsetHeight + GAP;
  const top = shown.y ?? (fitsAbove ? box.top - tip.offsetHeight - GAP : box.bottom + GAP);
  const left = shown.y ? x + 2 * GAP : x - tip.offsetWidth / 2;
  const room = document.documentElement.clientWidth - tip.offsetWidth;
  tip.style.left = `${Math.max(Math.min(left, room - GAP), GAP) + scrollX}px`;
  tip.style.top = `${Math.max(Math.min(top, innerHeight - tip.offsetHeight - GAP), 0) + scrollY}px`;
}

function point(event) {
  const element = event.target.closest("[data-reader]");
  const reader = readerOf(element);
  if (!reader) return (shown?.y || event.type === "pointerdown") && read(null);
  const pixel = event.clientX - element.getBoundingClientRect().left;
  const stop = nearest(reader.stops, (each) => Math.abs(reader.pixelOf(each) - pixel));
  read({ element, stop, y: event.pointerType === "mouse" ? event.clientY + 2 * GAP : undefined });
}

function press(event) {
  const element = event.target;
  const stops = readerOf(element)?.stops;
  if (event.key === "Escape") return read(null);
  if (!stops || event.altKey || event.metaKey) return;
  const leap = Math.ceil(stops.length / 10);
  const move = { ArrowLeft: -1, ArrowRight: 1, PageUp: -leap, PageDown: leap, Home: -Infinity, End: Infinity }[event.key];
  if (!move) return;
  event.preventDefault();
  const at = shown?.element === element ? stops.indexOf(shown.stop) : stops.length - 1;
  read({ element, stop: stops[Math.min(Math.max(at + move, 0), stops.length - 1)] });
}

addEventListener("pointermove", (event) => event.target instanceof Element && point(event));
addEventListener("pointerdown", point);
// The finger is scrolling.
addEventListener("pointercancel", () => read(null));
addEventListener("keydown", press);
addEventListener("focusin", ({ target }) => {
  if (readerOf(target) && target.matches(":focus-visible")) read({ element: target, stop: readerOf(target).stops.at(-1) });
});
addEventListener("focusout", ({ target }) => shown?.element === target && read(null));
