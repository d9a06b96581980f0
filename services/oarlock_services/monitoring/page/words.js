// Numbers, times and jobs, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const whole = (value) => Math.round(value).toLocaleString("en");

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const nameOf = (job) => job.name || job.id;

export const hasEnded = ({ state }) => ["succeeded", "failed", "cancelled"].includes(state);

export function figure(value) {
  if (value === null) return "not finite";
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-4)) return Number(value.toPrecision(3)).toExponential();
  if (size >= 10_000) return compact.format(value);
  return size >= 1000 ? whole(value) : String(Number(value.toPrecision(4)));
}

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${Math.max(Math.floor(seconds), 0)} s`;
}

export const briefly = (seconds) =>
  seconds >= 1 ? `${Number(seconds.toPrecision(3))} s` : `${Number((seconds * 1000).toPrecision(3))} ms`;

export const moment = (seconds) => (seconds ? dates.format(seconds * 1000) : "");

export const timeOfDay = (milliseconds) => times.format(milliseconds);

export const outOf = (done, total) => (total ? `${whole(done)} of ${whole(total)}` : whole(done));

/** A script may never say its epoch, its totals or its speed. They are 0 then. */
export function position(job) {
  if (job.epoch) return `epoch ${outOf(job.epoch, job.epochs)}`;
  return job.step ? `step ${outOf(job.step, job.steps)}` : "";
}

export function speed({ rows_per_second }) {
  return rows_per_second && `${figure(Number(rows_per_second.toPrecision(rows_per_second < 100 ? 3 : 4)))} rows/s`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(Number(size.toPrecision(3)) || 1) / 3), 4);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function workersOf(job) {
  if (job.running_workers) return whole(job.running_workers);
  return job.min_workers < job.workers ? `${job.min_workers} to ${job.workers}` : whole(job.workers);
}
