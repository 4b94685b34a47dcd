// The samples that this tab has collected, for the figures of which the cluster keeps no history.
import { MINUTE, SECOND } from './format.js';

/** @typedef {{ at: number, value: number | undefined }} Sample An undefined value is a gap. */

const KEPT_MS = 10 * MINUTE;
const MOST_SERIES = 500;
/** Bounds on the window of a rate: a shorter one is noisy, and a longer one hides changes. */
const CLOSEST_MS = SECOND / 2, FURTHEST_MS = MINUTE;

/** @type {Map<string, Sample[]>} */
const series = new Map();

/** A monotonic clock. */
export const sampleTime = () => performance.now();

/**
 * Notes a figure's present value, and returns its history.
 * @param {string} name
 * @param {number | undefined} value
 */
export function gauge(name, value) {
  const at = sampleTime(), samples = (series.get(name) ?? []).filter((sample) => at - sample.at < KEPT_MS);
  if (samples.length > 1 && at - samples[samples.length - 2].at < CLOSEST_MS) samples.pop();
  const last = samples.at(-1);
  if (last && at - last.at > FURTHEST_MS) samples.push({ at: last.at + 1, value: undefined });
  samples.push({ at, value });
  // A Map keeps insertion order, so its first entry is the least recently updated.
  series.delete(name);
  series.set(name, samples);
  if (series.size > MOST_SERIES) series.delete([...series.keys()][0]);
  return samples;
}

/**
 * Returns the last of a gauge's samples in each step of a history, so that both fit one chart.
 * @param {Sample[]} samples
 * @param {Sample[]} steps of which the last is under way
 * @returns {Sample[]}
 */
export const inSteps = (samples, steps) => steps.map(({ at }, i) => ({
  at, value: (i === steps.length - 1 ? samples.at(-1) : samples.findLast((sample) => sample.at <= at && sample.at > (steps[i - 1]?.at ?? -Infinity)))?.value,
}));

/**
 * Notes a counter's present value, and returns the history of its rise per second.
 * @param {string} name
 * @param {number | undefined} total
 * @returns {Sample[]}
 */
export function rate(name, total) {
  const totals = gauge(name, total);
  return totals.flatMap(({ at, value }, i) => {
    const before = totals.findLast((sample, j) => j < i && (sample.value === undefined || at - sample.at >= CLOSEST_MS));
    if (!before) return [];
    // A counter falls when a cluster is restored.
    const known = value !== undefined && before.value !== undefined && value >= before.value;
    return { at, value: known ? (value - Number(before.value)) * SECOND / (at - before.at) : undefined };
  });
}
