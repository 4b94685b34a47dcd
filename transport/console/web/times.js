// Typing a time. It is read in the browser's zone, where a change of the clocks skips some times and repeats others.
import { h } from './dom.js';
import { DAY, MINUTE, SECOND, moment } from './format.js';

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {number} ms */
const offsetAt = (ms) => -new Date(ms).getTimezoneOffset() * MINUTE;

/**
 * Returns each instant at which the zone's clocks show a time, earliest first.
 * @param {string} shown as a datetime-local input has it
 */
function instantsOf(shown) {
  const wall = Date.parse(`${shown}Z`), offsets = new Set([wall - DAY, wall + DAY].map(offsetAt));
  return [...offsets].map((offset) => wall - offset).filter((ms) => ms + offsetAt(ms) === wall);
}

/** @param {Event & { target: HTMLInputElement }} event */
function askWhich({ target }) {
  const choice = /** @type {HTMLSelectElement} */ (target.closest('.time')?.querySelector('select'));
  [choice.hidden, choice.value] = [instantsOf(target.value).length < 2, ''];
}

/**
 * A field for readTime. For a time that comes twice, it asks which is meant.
 * @param {string} label
 * @param {string} name
 * @param {number} [ms] the time that it starts with
 */
export function timeField(label, name, ms) {
  const fraction = (ms ?? 0) % SECOND;
  const value = ms === undefined ? '' : `${moment(ms).replace(' ', 'T')}${fraction ? `.${String(fraction).padStart(3, '0')}` : ''}`;
  const instants = instantsOf(value), twice = instants.length > 1;
  return h('div.field.time', { key: `${name} ${value}` },
    h('label.field', {}, h('span', {}, `${label} (${ZONE})`),
      h('input', { name, value, type: 'datetime-local', step: fraction ? 0.001 : 1, min: '1970-01-02T00:00', max: '9999-12-30T23:59', oninput: askWhich })),
    h('select', { name: `${name}-which`, 'aria-label': 'Which of the two', hidden: !twice, value: twice ? String(instants.indexOf(ms ?? 0)) : '' },
      h('option', { value: '' }, 'This time comes twice: choose'),
      h('option', { value: '0' }, 'The first, before the clocks go back'),
      h('option', { value: '1' }, 'The second, after the clocks go back')));
}

/**
 * Returns a timeField's time in Unix milliseconds, or nothing if it is empty. It throws unless that is one instant.
 * @param {Record<string, string>} fields
 * @param {string} name
 */
export function readTime(fields, name) {
  if (!fields[name]) return undefined;
  const instants = instantsOf(fields[name]), typed = fields[name].replace('T', ' '), which = fields[`${name}-which`];
  if (instants.length === 0) throw new Error(`${typed} does not exist in ${ZONE}, as the clocks go forward then; choose another time`);
  if (instants.length > 1 && !which) throw new Error(`${typed} comes twice in ${ZONE}, as the clocks go back; choose the first or the second`);
  return instants[instants.length > 1 ? Number(which) : 0];
}

/**
 * Is moment, with the offset of a time that comes twice.
 * @param {number} ms
 */
export function exactMoment(ms) {
  if (instantsOf(moment(ms).replace(' ', 'T')).length < 2) return moment(ms);
  return `${moment(ms)} ${offsetAt(ms) < 0 ? '-' : '+'}${new Date(Math.abs(offsetAt(ms))).toISOString().slice(11, 16)}`;
}
