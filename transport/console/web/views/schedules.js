// The recurring schedules, and one schedule with its ticks and its message.
import { call } from '../api.js';
import { bodyView, labelsOf } from '../body.js';
import { h } from '../dom.js';
import { count, exactDuration, moment, plural, relative } from '../format.js';
import { PAGE, actions, badge, card, code, empty, facts, figure, filter, footnote, link, notice, pager, stats, table, when } from '../parts.js';
import { amended } from '../route.js';
import { createButton, deleteButton, editButton, pauseButton, triggerButton } from '../scheduling.js';

/**
 * @import { Child } from '../dom.js'
 * @import { View } from '../loader.js'
 */

const DASH = h('span.muted', {}, '–');

/** @param {Ferry.Schedule} schedule */
const isFiring = (schedule) => !schedule.paused && !schedule.topic_paused;

/** @param {Ferry.Schedule} schedule */
const state = (schedule) => (isFiring(schedule) ? badge('good', 'active') : badge('warn', schedule.paused ? 'paused' : 'topic paused'));

/** @param {Ferry.Schedule} schedule */
const timing = ({ cron, zone, every_ms: every = 0 }) => (cron ? [code(cron), ' ', h('span.muted', {}, zone)] : `every ${exactDuration(every)}`);

/** @param {Ferry.Time} time */
const soon = (time) => h('time', { datetime: time, title: moment(Date.parse(time)) }, relative(Date.parse(time)));

/** @type {View} */
export async function scheduleList(visit) {
  const { signal, query: { topic, page } } = visit, match = visit.query.match?.trim();
  const { schedules, next_page: nextPage } = await call('list-schedules', { match, topic, page, limit: PAGE }, { signal });
  const rows = table(schedules, ({ name }) => name, [
    ['Name', ({ name }) => link('schedules', name), 'wide'],
    ['State', state],
    ['Next tick', (schedule) => (isFiring(schedule) && schedule.next.length > 0 ? soon(schedule.next[0]) : DASH)],
    ['When', (schedule) => h('span.timing', {}, timing(schedule))],
    ['Topic', (schedule) => link('topics', schedule.topic)],
    ['Fired', ({ fired }) => figure(fired), 'number'],
    ['Missed', ({ missed }) => figure(missed), 'number'],
  ]);
  const none = match || topic || page
    ? empty('Nothing matches', page ? 'The list now ends before this page.' : match ? `None here has “${match}” in its name.` : 'None sends to this topic.')
    : empty('No schedules to show', 'A schedule sends a message at each tick of a cron expression or an interval.');
  const summary = schedules.length > 0 && `${nextPage || page ? `${count(schedules.length)} on this page` : plural(schedules.length, 'schedule')}, by name`;
  return { body: card(topic ? `Schedules of ${topic}` : 'All schedules',
    h('div.toolbar', {}, topic && h('a', { href: amended(visit, { topic: '', page: '' }) }, 'All topics'), filter(visit, 'match', 'Name contains'), createButton(topic)),
    schedules.length > 0 ? rows : none, pager(visit, nextPage ? { page: nextPage } : undefined, summary)) };
}

/**
 * Returns a column of times on the clock of a schedule's zone, unless the browser does not know that zone.
 * @param {string} timeZone
 * @returns {[string, (tick: Ferry.Time) => Child][]}
 */
function zoneColumn(timeZone) {
  try {
    const clock = new Intl.DateTimeFormat('en-GB', {
      timeZone, weekday: 'short', day: 'numeric', month: 'short', hour: '2-digit', minute: '2-digit', second: '2-digit', timeZoneName: 'short',
    });
    return [[`In ${timeZone}`, (tick) => h('time', {}, clock.format(Date.parse(tick)))]];
  } catch {
    return [];
  }
}

/** @param {Ferry.Schedule} schedule */
function ticksCard(schedule) {
  const { next, zone } = schedule;
  return card('Next ticks', h('span', {}, timing(schedule)),
    next.length > 0
      ? table(next, (tick) => tick, [['Due', when], ...zone ? zoneColumn(zone) : []])
      : empty('No tick can be worked out', 'The leader does not know the time zone. Edit the schedule, or upgrade that node.'),
    !isFiring(schedule) && footnote('These fire only if it is resumed by then.'));
}

/** @type {View} */
export async function scheduleView({ name, signal }) {
  const schedule = await call('get-schedule', { schedule: name }, { signal }), { topic, overdue, last } = schedule;
  const waiting = overdue > 0 ? `${plural(overdue, 'tick is', 'ticks are')} overdue, and will fire as one message.` : 'Ticks that fall due meanwhile will fire as one message.';
  return { body: [
    schedule.paused && notice('warn', 'This schedule is paused.', waiting),
    schedule.topic_paused && notice('warn', 'Its topic is paused.', 'It fires once the timers of ', link('timers', topic), ' are resumed. ', !schedule.paused && waiting),
    stats({
      'State': h('span.spread', {}, state(schedule), pauseButton(schedule)),
      'Fired': count(schedule.fired), 'Missed': count(schedule.missed), 'Triggered': count(schedule.triggered),
    }),
    ticksCard(schedule),
    card('Definition', actions(triggerButton(schedule), editButton(schedule), deleteButton(schedule)),
      facts({ 'Topic': link('topics', topic), 'Last fired': last ? when(last) : 'Never', 'Created': when(schedule.created), 'Changed': when(schedule.updated), ...labelsOf(schedule) }),
      schedule.partly_hidden ? footnote('The body and the properties are hidden, since you may not consume from this topic.') : bodyView(schedule, name, async () => schedule)),
  ] };
}
