// The wait between two refreshes, which anything that the viewer does cuts short.

const PERIOD_MS = 2000;
let wake = () => {};
let isWanted = false;

export function refreshNow() {
  isWanted = true;
  wake();
}

export async function nextRefresh() {
  if (!isWanted) await new Promise((resolve) => setTimeout((wake = resolve), PERIOD_MS));
  isWanted = false;
}

/** Like Promise.all, but a failure waits for the others, so that no request outlives its refresh. */
export async function all(promises) {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}
