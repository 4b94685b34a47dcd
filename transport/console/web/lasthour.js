// The last hour of the cluster, a topic or a group, as the nodes remember it.
import { call, now } from './api.js';
import { sampleTime } from './samples.js';

/** @import { Sample } from './samples.js' */

/**
 * Returns a sample for the end of each step.
 * @param {{ topic?: string, group?: string }} subject
 * @param {AbortSignal} signal
 * @returns {Promise<{ backlog: Sample[], arrivals: Sample[], departures: Sample[] }>}
 */
export async function lastHour(subject, signal) {
  const { start = '', step_ms: stepMs, backlog, in_rate: inRate, out_rate: outRate } = await call('get-history', subject, { signal });
  const present = sampleTime(), began = present - now() + Date.parse(start);
  /** @param {(number | null)[]} values */
  const samples = (values) => values.map((value, i) => ({ at: Math.min(began + (i + 1) * stepMs, present), value: value ?? undefined }));
  return { backlog: samples(backlog), arrivals: samples(inRate), departures: samples(outRate) };
}
