// The topics that have pending timers, and one topic's timers on a timeline.
import { cancelButton, pauseButton, rescheduleButton } from '../actions.js';
import { call, instant, now } from '../api.js';
import { TOPICS, catalogPage } from '../catalog.js';
import { h } from '../dom.js';
import { DAY, HOUR, count, plural, relative, size } from '../format.js';
import { heldNotice, pausedBadge } from '../held.js';
import { PAGE, actions, badge, card, chips, code, empty, figure, filter, link, messageLink, notice, pager, stats, table, when } from '../parts.js';
import { amended, wholeNumber } from '../route.js';
import { countTimers, timeline } from '../timeline.js';

/** @import { View, Visit } from '../loader.js' */

/** @type {[label: string, ms: number | undefined][]} */
const RANGES = [['All', undefined], ['Next hour', HOUR], ['Next day', DAY], ['Next week', 7 * DAY], ['Next 30 days', 30 * DAY]];

/** @param {Ferry.Topic} topic */
const firing = (topic) => (topic.timers_paused ? pausedBadge(topic) : badge('good', 'on'));

/** @type {View} */
export const timerList = (visit) => catalogPage(visit, TOPICS, {
  title: 'Topics with timers',
  above: heldNotice,
  having: 'timers',
  first: 'timers',
  sums: (totals) => ({ 'Topics': count(totals.topics), 'Pending': count(totals.timers_pending), 'Size': size(totals.timer_bytes) }),
  none: empty('No timer is pending', 'Schedule one with ', code('ferry send orders hello --delay 30m')),
  rows: (topics, by) => table(topics, (topic) => topic.name, [
    [by('Topic', 'name'), (topic) => link('timers', topic.name), 'wide'],
    ['Firing', firing],
    [by('Pending', 'timers'), (topic) => figure(topic.timers_pending), 'number'],
    ['Size', (topic) => size(topic.timer_bytes), 'number'],
  ]),
});

/**
 * Returns the span that the address asks for: from and to, or the next so many milliseconds.
 * @param {Visit} visit
 */
function chosenSpan({ query }) {
  const [from, to, next] = [query.from, query.to, query.next].map(wholeNumber);
  if (from !== undefined && to !== undefined && from <= to) return { from, to };
  return next ? { from: now(), to: now() + next } : undefined;
}

/** @type {View} */
export async function timerView(visit) {
  const { name, signal, query: { key, page } } = visit, chosen = chosenSpan(visit);
  const topic = await call('get-topic', { topic: name }, { signal });
  const [{ bars, firstDue }, { timers, next_page: nextPage }] = await Promise.all([
    countTimers(visit, chosen),
    call('list-timers', { topic: name, from: instant(chosen?.from), to: instant(chosen?.to), key, page, limit: PAGE }, { signal }),
  ]);
  const ranges = h('nav.segments', { 'aria-label': 'Range' }, RANGES.map(([label, ms]) => h('a', {
    href: amended(visit, { next: ms, from: '', to: '', page: '' }),
    'aria-current': (ms ? visit.query.next === String(ms) : !chosen) && 'true',
  }, label)));
  const summary = timers.length > 0 && `${nextPage || page ? `${timers.length} on this page` : plural(timers.length, 'timer')}, ${key ? 'in the order of sending' : 'by due time'}`;
  return {
    body: [
      heldNotice([topic]) || topic.timers_paused && notice('warn', 'Firing is paused.', 'Timers that fall due wait here until it is resumed.'),
      stats({
        'Pending': count(topic.timers_pending), 'First due': firstDue ? relative(Date.parse(firstDue)) : '–', 'Size': size(topic.timer_bytes),
        'Firing': h('span.spread', {}, firing(topic), pauseButton(topic)),
      }),
      bars.length > 0 && card('Timeline', ranges, timeline(visit, bars)),
      card('Pending timers', filter(visit, 'key', 'Key'),
        timers.length > 0 ? timerTable(name, timers) : noTimers(topic, Boolean(nextPage)),
        pager(visit, nextPage ? { page: nextPage } : undefined, summary)),
    ],
  };
}

/**
 * @param {Ferry.Topic} topic
 * @param {boolean} more
 */
function noTimers(topic, more) {
  if (topic.timers_pending === 0) return empty('No timer is pending', 'Those that have fired are in ', link('topics', topic.name), '.');
  return more ? empty('None on this page', 'The list goes on.') : empty('No timer matches', 'Choose a wider range, or another key.');
}

/**
 * @param {string} topic
 * @param {Ferry.Timer[]} timers
 */
const timerTable = (topic, timers) => table(timers, (timer) => timer.handle, [
  ['Due', (timer) => when(timer.due)],
  ['Message', (timer) => messageLink(timer.message_id, topic)],
  ['Keys', (timer) => chips(timer.keys)],
  ['Tag', (timer) => chips([timer.tag])],
  ['Actions', (timer) => actions(rescheduleButton(topic, timer), cancelButton(topic, timer)), 'tools'],
]);
