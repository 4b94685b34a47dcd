// A topic's pending timers, counted by when they are due.
import { call, instant, now } from './api.js';
import { axisTop, plot } from './chart.js';
import { h } from './dom.js';
import { DAY, HOUR, MINUTE, SECOND, moment, plural } from './format.js';
import { footnote } from './parts.js';
import { amended } from './route.js';

/**
 * @import { Visit } from './loader.js'
 * @typedef {{ from: number, to: number }} Span Both ends are included.
 * @typedef {Span & { count: number }} Bar
 */

const MOST_BARS = 48;
const BAR_WIDTHS = [1, 5, 25, 100, 250, SECOND, 5 * SECOND, 15 * SECOND, 30 * SECOND, MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE,
  30 * MINUTE, HOUR, 2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 5 * DAY, 10 * DAY, 30 * DAY, 90 * DAY, 360 * DAY];
/** The API takes no duration of centuries, which an address could ask for. */
const WIDEST = 3600 * DAY;

/**
 * Returns a span from now, or from the first overdue timer, that holds every timer.
 * @param {Visit} visit
 * @returns {Promise<Span | undefined>}
 */
async function spanOfAll({ name: topic, signal }) {
  const { first_due: first, last_due: last } = await call('count-timers', { topic }, { signal });
  return first && last ? { from: Math.min(now(), Date.parse(first)), to: Math.max(now() + MINUTE, Date.parse(last)) } : undefined;
}

/**
 * Bars start on round times, so that they hold still from one refresh to the next.
 * @param {Visit} visit
 * @param {Span | undefined} chosen
 * @returns {Promise<{ bars: Bar[], firstDue?: Ferry.Time }>}
 */
export async function countTimers(visit, chosen) {
  const span = chosen ?? await spanOfAll(visit);
  if (!span) return { bars: [] };
  const least = (span.to + 1 - span.from) / MOST_BARS, width = BAR_WIDTHS.find((round) => round >= least) ?? Math.ceil(least);
  const midnight = new Date(span.from).getTimezoneOffset() * MINUTE;
  const { buckets, first_due: firstDue } = await call('count-timers', {
    topic: visit.name, from: instant(span.from), to: instant(span.to), step: `${Math.min(width, WIDEST)}ms`, align: instant(midnight),
  }, { signal: visit.signal });
  return { firstDue, bars: firstDue ? buckets.map(({ from, to, count }) => ({ from: Date.parse(from), to: Date.parse(to), count })) : [] };
}

/**
 * @param {Visit} visit
 * @param {Bar[]} bars
 */
export function timeline(visit, bars) {
  const top = axisTop(Math.max(...bars.map(({ count }) => count)));
  const [start, end] = [bars[0].from, bars[bars.length - 1].to + 1];
  /** @param {number} ms */
  const tick = (ms) => (end - start > 20 * DAY ? moment(ms).slice(0, -9) : end - start > 12 * HOUR ? moment(ms).slice(-14, -3)
    : end - start > 10 * SECOND ? moment(ms).slice(-8) : `${moment(ms).slice(-8)}.${String(ms % SECOND).padStart(3, '0')}`);
  const ticks = [0, 1, 2, 3, 4].map((quarter) => tick(bars[Math.round(quarter * bars.length / 4)]?.from ?? end));
  const overdue = bars.some((bar) => bar.count > 0 && bar.to < now()), total = bars.reduce((sum, { count }) => sum + count, 0);
  return [
    plot(top, ticks, h('div.bars', {}, bars.map((bar) => drawBar(visit, bar, top)))),
    footnote(`From ${moment(start)} to ${moment(end)}. Choose a bar to zoom in. `, overdue && 'Amber bars are overdue. ', `${plural(total, 'timer')}, each one counted.`),
  ];
}

/**
 * @param {Visit} visit
 * @param {Bar} bar
 * @param {number} top
 */
function drawBar(visit, { from, to, count }, top) {
  if (count === 0) return h('span', { key: to });
  const label = `${plural(count, 'timer')} due from ${moment(from)} to ${moment(to + 1)}`, height = Math.max(100 * count / top, 1.5);
  return h('a', { key: to, class: to < now() && 'overdue', href: amended(visit, { from, to, next: '', page: '' }), title: label, 'aria-label': label },
    h('svg', {}, h('rect', { y: `${100 - height}%`, width: '100%', height: `${height}%`, rx: 2 })));
}
