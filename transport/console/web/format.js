// Numbers, sizes and times, in words.
import { now } from './api.js';

export const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;

/** @param {number} value */
export const count = (value) => value.toLocaleString('en-US', { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });

/**
 * As count, for a rate, which may be too small to show.
 * @param {number} value
 */
export const fraction = (value) => (value > 0 && value < 0.05 ? '<0.1' : count(value));

/** @param {number} value */
export const compact = (value) => value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

/**
 * @param {number} value
 * @param {string} one
 */
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

/** @param {number} bytes */
export function size(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${count(bytes / 1024 ** power)} ${units[power]}`;
}

/**
 * Splits a duration into its units, from the largest that it has.
 * @param {number} ms at least 1
 */
function unitsOf(ms) {
  const parts = [[ms / DAY, 'd'], [ms % DAY / HOUR, 'h'], [ms % HOUR / MINUTE, 'm'], [ms % MINUTE / SECOND, 's'], [ms % SECOND, 'ms']]
    .map(([value, unit]) => (Number(value) >= 1 ? `${Math.floor(Number(value))}${unit}` : ''));
  return parts.slice(parts.findIndex(Boolean));
}

/**
 * Gives the two largest units, as in "2h 5m".
 * @param {number} ms
 */
export function duration(ms) {
  return ms < SECOND ? `${Math.max(Math.round(ms), 0)}ms` : unitsOf(ms - ms % SECOND).slice(0, 2).filter(Boolean).join(' ');
}

/** @param {number} ms */
export const exactDuration = (ms) => unitsOf(ms).filter(Boolean).join(' ');

/** @param {number} ms */
export function relative(ms) {
  const ahead = ms - now();
  if (Math.abs(ahead) < SECOND) return 'now';
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/**
 * Gives "2030-01-31 09:00:00" in the browser's zone.
 * @param {number} ms
 */
export const moment = (ms) => new Date(ms - new Date(ms).getTimezoneOffset() * MINUTE).toISOString().slice(0, -5).replace('T', ' ');

/**
 * Turns disk_full into "disk full".
 * @param {string} value
 */
export const word = (value) => value.replaceAll('_', ' ');

/**
 * Makes a sentence of an error, whose message starts in lower case.
 * @param {unknown} error
 */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}
