// Line charts of samples. The drawing stretches to its box, and the labels are HTML so that they do not.
import { now } from './api.js';
import { h } from './dom.js';
import { HOUR, MINUTE, compact, count, duration, fraction, moment } from './format.js';
import { card } from './parts.js';
import { sampleTime } from './samples.js';

/**
 * @import { Child } from './dom.js'
 * @import { Sample } from './samples.js'
 * @typedef {{ label: string, samples: Sample[] }} Line
 */

/** One line for each colour. */
export const MOST_LINES = 5;

/**
 * Returns a round figure for the top of an axis, whose half is whole too.
 * @param {number} highest
 */
export function axisTop(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= Math.max(highest, 2)) ?? 10);
}

/**
 * Puts axes round a drawing.
 * @param {number} top
 * @param {string[]} times
 * @param {Child} drawing
 */
export const plot = (top, times, drawing) => h('div.plot', {},
  h('div.values', { 'aria-hidden': 'true' }, [top, top / 2, 0].map((value) => h('span', {}, compact(value)))),
  h('div.drawing', {}, drawing),
  h('div.times', { 'aria-hidden': 'true' }, times.map((time) => h('span', {}, time))));

/**
 * @param {Sample[]} samples
 * @param {number} span
 * @param {number} top
 * @param {number} colour
 */
function trace(samples, span, top, colour) {
  /** @type {[string, string][][]} */
  const runs = [[]], end = sampleTime();
  for (const { at, value } of samples) {
    if (value === undefined) runs.push([]);
    else runs[runs.length - 1].push([(100 - 100 * (end - at) / span).toFixed(2), (100 - 100 * value / top).toFixed(2)]);
  }
  return h(`g.colour-${colour}`, { key: colour }, runs.filter((run) => run.length > 0).map((run) => [
    h('path.area', { d: `M${run[0][0]},100 L${run.join(' ')} V100 Z` }),
    h('path.line', { d: `M${run[0]} L${run.join(' ')}` }),
  ]));
}

/** @param {Sample[]} samples */
const highestOf = (samples) => Math.max(0, ...samples.map(({ value }) => value ?? 0));

/** @param {Sample[]} samples */
function spanOf(samples) {
  const oldest = sampleTime() - Math.min(...samples.map(({ at }) => at));
  return [MINUTE / 2, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE].find((span) => span >= oldest) ?? HOUR;
}

/** @param {Sample | undefined} sample */
const reading = (sample) => (sample?.value === undefined ? '–' : fraction(sample.value));

const BOX = { viewBox: '0 0 100 100', preserveAspectRatio: 'none' };

/**
 * @param {string} title
 * @param {Line[]} lines
 */
export function chart(title, lines) {
  const all = lines.flatMap(({ samples }) => samples), span = spanOf(all), top = axisTop(highestOf(all));
  const legend = h('ul.legend', {}, lines.map(({ label, samples }, i) =>
    h(`li.colour-${i}`, { key: label }, label, ' ', h('b', {}, reading(samples.at(-1))))));
  const summary = `${title}, over the last ${duration(span)}. The highest is ${count(highestOf(all))}.`;
  return card(title, legend, plot(top, [`${duration(span)} ago`, `${duration(span / 2)} ago`, 'now'], [
    h('svg', { ...BOX, role: 'img', 'aria-label': summary }, lines.map(({ samples }, i) => trace(samples, span, top, i)), readings(lines, span)),
    lines.every(({ samples }) => samples.length < 2) && h('p.waiting', {}, lines.length > 0 ? 'Fills in as time passes' : 'Nothing to chart'),
  ]));
}

/**
 * Makes a strip for each sample, which shows the values when pointed at, and shades a gap.
 * @param {Line[]} lines which end together
 * @param {number} span
 */
function readings(lines, span) {
  const samples = lines.map((line) => line.samples).toSorted((a, b) => b.length - a.length)[0] ?? [], end = sampleTime();
  return samples.map(({ at }, i) => {
    const width = 100 * (at - (samples[i - 1]?.at ?? at)) / span, here = lines.map((line) => line.samples.at(i - samples.length));
    const gap = here.every((sample) => sample?.value === undefined);
    const values = gap ? ['No figures'] : lines.map(({ label }, j) => `${label}: ${reading(here[j])}`);
    return h(gap ? 'rect.strip.gap' : 'rect.strip', { x: 100 - 100 * (end - at) / span - width, width, height: 100 },
      h('title', {}, [moment(now() - end + at), ...values].join('\n')));
  });
}

/** @param {Child[]} both */
export const sideBySide = (...both) => h('div.charts', {}, both);
