// A topic's pending timers, counted by when they are due. There may be millions, and the
// cluster can only list them, so a full bar is sampled and is drawn as an estimate.
import { call, instant, now } from './api.js';
import { axisTop, plot } from './chart.js';
import { h } from './dom.js';
import { DAY, HOUR, MINUTE, SECOND, compact, count, moment, plural } from './format.js';
import { footnote } from './parts.js';
import { amended } from './route.js';

/**
 * @import { Visit } from './loader.js'
 * @typedef {{ from: number, to: number }} Span Both ends are included.
 * @typedef {Span & { seen: number, estimate?: number }} Bar It has an estimate if it may hold more than were seen.
 */

const MOST_BARS = 48;
/** The sample that one call reads. The leader reads each timer's whole message, so large ones make a smaller sample. */
const SAMPLE = 250, SAMPLE_BYTES = 8 << 20;
const BAR_WIDTHS = [1, 5, 25, 100, 250, SECOND, 5 * SECOND, 15 * SECOND, 30 * SECOND, MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE,
  30 * MINUTE, HOUR, 2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 5 * DAY, 10 * DAY, 30 * DAY, 90 * DAY, 360 * DAY];

/**
 * Reads the due times of a topic's first timers in a span.
 * @param {Visit} visit
 * @param {Partial<Span>} span
 * @param {number} limit
 */
async function sample({ name: topic, signal }, { from, to }, limit) {
  const { timers, next_page: nextPage } = await call('list-timers', { topic, from: instant(from), to: instant(to), limit }, { signal });
  return { times: timers.map(({ due }) => Date.parse(due)), more: nextPage !== '' };
}

/**
 * Returns a span from now, or from the first overdue timer, that holds every timer.
 * @param {Visit} visit
 * @param {number} limit
 * @returns {Promise<Span>}
 */
async function spanOfAll(visit, limit) {
  const first = await sample(visit, {}, limit), from = Math.min(now(), first.times[0] ?? Infinity);
  let to = Math.max(now() + MINUTE, first.times.at(-1) ?? 0);
  // The API cannot return the last timer, so double the range until no timer lies beyond it.
  for (let { more } = first; more;) {
    const [beyond] = (await sample(visit, { from: to + 1 }, 1)).times;
    if ((more = beyond !== undefined)) to = Math.max(beyond, from + 2 * (to - from));
  }
  return { from, to };
}

/**
 * Bars start on round times, so that they hold still from one refresh to the next.
 * @param {Span} span
 * @returns {Bar[]}
 */
function emptyBars({ from, to }) {
  const least = (to + 1 - from) / MOST_BARS, width = BAR_WIDTHS.find((round) => round >= least) ?? Math.ceil(least);
  const bars = [], zone = new Date(from).getTimezoneOffset() * MINUTE;
  for (let start = Math.floor((from - zone) / width) * width + zone; start <= to; start += width) {
    bars.push({ from: Math.max(start, from), to: Math.min(start + width - 1, to), seen: 0 });
  }
  return bars;
}

/**
 * Reads timers in order. Once a whole sample has fallen in one bar, it skips to the next bar.
 * @param {Visit} visit
 * @param {Span | undefined} chosen
 * @param {Ferry.Topic} totals
 */
export async function countTimers(visit, chosen, { timers_pending: timersPending, timer_bytes: timerBytes }) {
  const limit = Math.min(SAMPLE, Math.ceil(SAMPLE_BYTES * timersPending / timerBytes));
  const span = chosen ?? await spanOfAll(visit, limit), bars = emptyBars(span);
  for (let i = 0; i < bars.length;) {
    const { times, more } = await sample(visit, { from: bars[i].from, to: span.to }, limit);
    for (const bar of bars.slice(i)) bar.seen = times.filter((due) => due >= bar.from && due <= bar.to).length;
    if (!more) break;
    const first = times[0] ?? bars[i].from, last = times.at(-1) ?? first;
    const reached = bars.findIndex((bar) => last <= bar.to), bar = bars[reached];
    i = reached;
    if (first >= bar.from) {
      bar.estimate = bar.seen * (bar.to + 1 - first) / (last + 1 - first);
      i++;
    }
  }
  // Timers come in bursts, which would make the estimates add up to more than there are.
  const unseen = Math.max(timersPending - sum(bars.map(({ seen }) => seen)), 0);
  const guessed = sum(bars.map(({ seen, estimate = seen }) => estimate - seen));
  for (const bar of bars) {
    if (bar.estimate !== undefined && guessed > unseen) bar.estimate = bar.seen + (bar.estimate - bar.seen) * unseen / guessed;
  }
  // Doubling may have overshot by up to half of the range.
  return chosen ? bars : bars.slice(0, Math.max(bars.findLastIndex(({ seen }) => seen > 0) + 1, bars.length / 2, 1));
}

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Bar} bar */
export const isSampled = (bar) => bar.estimate !== undefined;

/**
 * @param {Visit} visit
 * @param {Bar[]} bars
 */
export function timeline(visit, bars) {
  const top = axisTop(Math.max(...bars.map(({ seen, estimate = seen }) => estimate)));
  const [start, end] = [bars[0].from, bars[bars.length - 1].to + 1];
  /** @param {number} ms */
  const tick = (ms) => (end - start > 20 * DAY ? moment(ms).slice(0, -9) : end - start > 12 * HOUR ? moment(ms).slice(-14, -3)
    : end - start > 10 * SECOND ? moment(ms).slice(-8) : `${moment(ms).slice(-8)}.${String(ms % SECOND).padStart(3, '0')}`);
  const ticks = [0, 1, 2, 3, 4].map((quarter) => tick(bars[Math.round(quarter * bars.length / 4)]?.from ?? end));
  const overdue = bars.some((bar) => bar.seen > 0 && bar.to < now()), sampled = bars.find(isSampled);
  return [
    plot(top, ticks, h('div.bars', {}, bars.map((bar) => drawBar(visit, bar, top)))),
    footnote(`From ${moment(start)} to ${moment(end)}. Choose a bar to zoom in. `, overdue && 'Amber bars are overdue. ', sampled
      ? `Pale bars are estimates, each from its first ${plural(sampled.seen, 'timer')}.` : `${plural(sum(bars.map(({ seen }) => seen)), 'timer')}, each one counted.`),
  ];
}

/**
 * @param {Visit} visit
 * @param {Bar} bar
 * @param {number} top
 */
function drawBar(visit, { from, to, seen, estimate }, top) {
  if (seen === 0) return h('span', { key: to });
  const amount = estimate === undefined ? plural(seen, 'timer') : `At least ${count(seen)} timers, and perhaps ${compact(estimate)},`;
  const label = `${amount} due from ${moment(from)} to ${moment(to + 1)}`, height = Math.max(100 * (estimate ?? seen) / top, 1.5);
  const classes = [estimate !== undefined && 'estimate', to < now() && 'overdue'].filter(Boolean).join(' ');
  return h('a', { key: to, class: classes, href: amended(visit, { from, to, next: '', page: '' }), title: label, 'aria-label': label },
    h('svg', {}, h('rect', { y: `${100 - height}%`, width: '100%', height: `${height}%`, rx: 2 })));
}
