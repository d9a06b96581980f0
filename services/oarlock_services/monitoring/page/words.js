// Numbers, times and jobs, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

export const whole = (value) => Math.round(value).toLocaleString("en");

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export const nameOf = (job) => job.name || job.id;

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

export function position(job) {
  if (!job.epoch) return "";
  return job.epochs ? `epoch ${whole(job.epoch)} of ${whole(job.epochs)}` : `epoch ${whole(job.epoch)}`;
}

export function workersOf(job) {
  if (job.running_workers) return whole(job.running_workers);
  return job.min_workers < job.workers ? `${job.min_workers} to ${job.workers}` : whole(job.workers);
}
