// The consumer groups, and one group with its topics and consumers.
import { call } from '../api.js';
import { GROUPS, catalogPage } from '../catalog.js';
import { chart, sideBySide } from '../chart.js';
import { noConsumerNotice } from '../consumers.js';
import { h } from '../dom.js';
import { MINUTE, SECOND, count, duration, fraction, plural, sentence, word } from '../format.js';
import { lastHour } from '../lasthour.js';
import { groupListTools, groupTools, placeColumn } from '../manage.js';
import { PAGE, badge, card, chips, code, empty, facts, figure, footnote, link, notice, pager, stats, table, when, withCode } from '../parts.js';
import { wholeNumber } from '../route.js';
import { gauge, inSteps } from '../samples.js';
import { lacksShard, unlessLacking } from '../sharding.js';
import { clientsOf } from './clients.js';

/**
 * @import { Child } from '../dom.js'
 * @import { View } from '../loader.js'
 */

/** @param {Omit<Ferry.Progress, 'in_flight'>} progress */
export function oldest({ backlog, oldest_age_ms: age, error }) {
  if (lacksShard({ error })) return unlessLacking(true, backlog, duration(age));
  if (error) return badge('bad', 'unreadable');
  return backlog > 0 ? duration(age) : h('span.muted', {}, '–');
}

/** @param {Ferry.Filter} filter */
const narrows = ({ expression }) => expression !== '*';

/**
 * @param {boolean} lacking whether a shard did not answer
 * @returns {[string, (progress: Ferry.Progress) => Child, 'number'][]}
 */
export const progressColumns = (lacking = false) => [
  ['Backlog', ({ backlog }) => unlessLacking(lacking, backlog, figure(backlog)), 'number'],
  ['In flight', (progress) => unlessLacking(lacking, progress.in_flight, figure(progress.in_flight)), 'number'],
  ['Oldest', oldest, 'number'],
];

/** @param {number | undefined} rate */
export const rateCell = (rate) => (rate ? fraction(rate) : figure(0));

/**
 * Shows how far a backlog rose or fell in the last minute.
 * @param {Ferry.Flow | undefined} recent
 */
export const growth = (recent) => (recent && recent.growth > 0 ? `+${count(recent.growth)}` : figure(recent?.growth ?? 0));

/** @param {Ferry.Group} group */
function lettersCell({ name, dead_letters: deadLetters, dead_letters_hidden: hidden, error }) {
  if (hidden) return h('span.muted', {}, 'hidden');
  return unlessLacking(lacksShard({ error }), deadLetters, deadLetters > 0 ? link('dead-letters', name, count(deadLetters)) : figure(0));
}

/** @type {View} */
export const groupList = (visit) => catalogPage(visit, GROUPS, {
  title: 'All groups',
  above: groupListTools,
  none: empty('No groups to show', 'The first poll makes one: ', code('ferry receive orders --group billing')),
  sums: ({ groups, backlog, recent, dead_letters: deadLetters }) => ({
    'Groups': count(groups), 'Backlog': count(backlog), 'Last minute': growth(recent), 'Out/s': fraction(recent.out_rate), 'Dead letters': count(deadLetters),
  }),
  rows: (groups, by, lacking) => table(groups, (group) => group.name, [
    [by('Name', 'name'), (group) => [link('groups', group.name),
      group.broadcast && [' ', badge('plain', `broadcast to ${plural(group.broadcast_clients, 'client')}`)],
      group.partly_hidden && [' ', badge('plain', 'partly hidden')]], 'wide'],
    [by('Backlog', 'backlog'), ({ backlog }) => unlessLacking(lacking, backlog, figure(backlog)), 'number'],
    [by('Last minute', 'growth'), ({ recent }) => unlessLacking(lacking, 0, growth(recent)), 'number'],
    ['Out/s', ({ recent }) => unlessLacking(lacking, recent?.out_rate, rateCell(recent?.out_rate)), 'number'],
    ['In flight', (group) => unlessLacking(lacking, group.in_flight, figure(group.in_flight)), 'number'],
    [by('Oldest', 'age'), oldest, 'number'],
    [by('Dead letters', 'dead-letters'), lettersCell, 'number'],
  ]),
});

/**
 * This section is omitted for a group with no filter.
 * @param {Ferry.TopicProgress[]} topics
 */
function filtersCard(topics) {
  const uses = topics
    .filter(({ filters }) => filters.some(narrows))
    .flatMap(({ topic, filters }) => filters.map((use) => ({ topic, ...use })));
  return uses.length > 0 && card('Filters', null,
    table(uses.map((use, key) => ({ ...use, key })), ({ key }) => String(key), [
      ['On', ({ topic }) => link('topics', topic)],
      ['Filter', ({ expression }) => code(expression), 'wide'],
      ['Waiting', ({ waiting }) => figure(waiting), 'number'],
      // A filter counts as unused as soon as another filter polls, so short times mean nothing.
      ['Unused for', ({ unused_ms: absentMs }) => (absentMs >= MINUTE ? duration(absentMs) : h('span.muted', {}, '–')), 'number'],
    ]),
    footnote('A message waits for a consumer whose filter matches it. A filter is forgotten once the group has polled for an hour without it.'));
}

/**
 * Has a row for each topic of each of a broadcast group's clients.
 * @param {Ferry.GroupDetail} group
 */
function clientsCard({ places, broadcast_clients: all, broadcast_timeout_ms: timeout }) {
  const shown = places.slice(0, PAGE);
  const rows = shown.flatMap((client) => (client.topics.length > 0 ? client.topics : [undefined]).map((progress) => ({ client, progress })));
  return card('Clients', null,
    rows.length === 0 ? empty('No client is connected', 'The group keeps no message for one that connects later.') : table(rows, ({ client, progress }) => `${progress?.topic} ${client.client_id}`, [
      ['Client', ({ client }) => code(client.client_id), 'wide'],
      ['Silent for', ({ client }) => (client.silent_ms >= SECOND ? duration(client.silent_ms) : h('span.muted', {}, '–')), 'number'],
      ['Reads', ({ progress }) => progress && [link('topics', progress.topic), progress.filters.filter(narrows).map(({ expression }) => [' ', code(expression)])]],
      ['Unfinished', ({ progress }) => figure(progress?.backlog ?? 0), 'number'],
      ['Leased', ({ progress }) => figure(progress?.in_flight ?? 0), 'number'],
    ]),
    footnote(`Each client gets every message, and loses its place once it has been silent for ${duration(timeout)}. `,
      'The group\'s backlog is that of the client that is furthest behind.',
      all > shown.length && ` These are the ${shown.length} of ${count(all)} with the most left.`));
}

/** @param {Ferry.GroupDetail} group */
function classicCard({ classic_consumers: consumers, classic_consumers_omitted: omitted = 0 }) {
  const shown = consumers.slice(0, PAGE), all = consumers.length + omitted;
  return shown.length > 0 && card('Classic consumers', null,
    table(shown, (consumer) => consumer.client_id, [
      ['Client', (consumer) => code(consumer.client_id), 'wide'],
      ['Kind', ({ kind }) => word(kind)],
      ['From', ({ address, language }) => (address ? `${address}, ${language}` : badge('warn', 'not connected'))],
      ['Reads', ({ subscriptions }) => subscriptions.map((read) => h('div', {}, link('topics', read.topic), narrows(read) && [' ', code(read.expression)]))],
      ['Locked queues', ({ locks }) => figure(locks), 'number'],
    ]),
    all > shown.length && footnote(`${shown.length} of ${count(all)}. `, code('ferry group describe'), ' lists more.'));
}

/** @type {View} */
export async function groupView(visit) {
  const { name, signal } = visit, skip = wholeNumber(visit.query.skip) ?? 0;
  const group = await call('get-group', { group: name }, { signal }), { topics } = group, lacking = lacksShard(group);
  const past = await lastHour({ group: name }, signal);
  return { body: [
    groupTools(group),
    group.error && notice('bad', 'Part of this group cannot be read.', withCode(sentence(group.error)), lacking && [' ', link('shards', '', 'See the shards')]),
    group.partly_hidden && notice('info', 'Some topics are hidden by your grants.', 'The totals leave them out.'),
    group.conflicts.map(({ message, client_ids: ids }) => notice('warn', 'Its classic consumers are set up wrongly.', [sentence(message), ' ', chips(ids)])),
    !lacking && noConsumerNotice(group),
    stats({
      'Backlog': unlessLacking(lacking, group.backlog, count(group.backlog)), 'In flight': unlessLacking(lacking, group.in_flight, count(group.in_flight)),
      'Oldest': oldest(group), 'Dead letters': lettersCell(group),
    }),
    sideBySide(
      chart('Backlog', [
        { label: 'Backlog', samples: past.backlog },
        { label: 'In flight', samples: inSteps(gauge(`group ${name} in flight`, lacking ? undefined : group.in_flight), past.backlog) },
      ]),
      chart('Messages a second', [{ label: 'In', samples: past.arrivals }, { label: 'Out', samples: past.departures }])),
    card('Topics', null,
      topics.length > 0
        ? table(topics.slice(skip, skip + PAGE), ({ topic }) => topic, [['Topic', ({ topic }) => link('topics', topic), 'wide'], ...progressColumns(lacking), placeColumn(group)])
        : empty('No topics to show', 'A topic counts in the backlog once a consumer subscribes to it, or from ', code(`ferry group update ${name} --topic TOPIC`), '.'),
      pager(visit, topics.length > skip + PAGE ? { skip: skip + PAGE } : undefined, topics.length > PAGE && plural(topics.length, 'topic'))),
    filtersCard(topics.slice(skip, skip + PAGE)),
    await clientsOf({ group: name }, signal),
    group.broadcast && clientsCard(group),
    classicCard(group),
    card('Settings', null, facts({
      'Attempts': count(group.max_attempts), 'Starts at': group.start, 'FIFO': group.fifo ? 'Yes' : 'No',
      'Order batch': group.order_batch ? count(group.order_batch) : undefined,
      'Lite parent': group.lite_parent_hidden ? 'Hidden by your grants' : group.lite_parent && [link('lite', group.lite_parent), group.exclusive ? ', exclusive' : ', shared'],
      'Back-off': group.backoff_ms.map(duration).join(', '), 'Longest hold': group.max_hold_ms > 0 && duration(group.max_hold_ms),
      'Created': when(group.created),
    })),
  ] };
}
