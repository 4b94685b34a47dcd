// The consumer groups, and one group with its topics and consumers.
import { call } from '../api.js';
import { GROUPS, catalogPage } from '../catalog.js';
import { chart, sideBySide, trend } from '../chart.js';
import { h } from '../dom.js';
import { count, duration, plural } from '../format.js';
import { PAGE, card, chips, code, empty, facts, figure, footnote, link, notice, pager, stats, table, when } from '../parts.js';
import { wholeNumber } from '../route.js';
import { gauge, rate } from '../samples.js';

/**
 * @import { Child } from '../dom.js'
 * @import { View } from '../loader.js'
 */

/** @param {{ backlog: number, oldestAgeMs: number }} progress */
const oldest = ({ backlog, oldestAgeMs }) => (backlog > 0 ? duration(oldestAgeMs) : h('span.muted', {}, '–'));

/** @type {[string, (progress: Ferry.Progress) => Child, 'number'][]} */
export const progressColumns = [
  ['Backlog', ({ backlog }) => figure(backlog), 'number'],
  ['In flight', ({ inFlight }) => figure(inFlight), 'number'],
  ['Oldest', oldest, 'number'],
];

/** @param {Ferry.Group} group */
const backlogs = (group) => gauge(`group ${group.name} backlog`, group.backlog);

/** @param {Ferry.Group} group */
const departures = (group) => rate(`group ${group.name} out`, group.finished);

/** @param {Ferry.Group} group */
const lettersCell = ({ name, deadLetters }) => (deadLetters > 0 ? link('dead-letters', name, count(deadLetters)) : figure(0));

/** @type {View} */
export const groupList = (visit) => catalogPage(visit, GROUPS, {
  title: 'All groups',
  none: empty('No groups to show', 'The first poll makes one: ', code('ferry receive orders --group billing')),
  rows: (groups) => table(groups, (group) => group.name, [
    ['Name', (group) => link('groups', group.name), 'wide'],
    ['Backlog', (group) => trend(backlogs(group)), 'number'],
    ['Out/s', (group) => trend(departures(group)), 'number'],
    ['In flight', (group) => figure(group.inFlight), 'number'],
    ['Oldest', oldest, 'number'],
    ['Dead letters', lettersCell, 'number'],
  ]),
});

/** @type {View} */
export async function groupView(visit) {
  const { name, signal } = visit, skip = wholeNumber(visit.query.skip) ?? 0;
  const group = await call('DescribeGroup', { name }, { signal }), { config, clientIds, topics } = group;
  return { body: [
    group.backlog > 0 && clientIds.length === 0 && notice('warn', 'No consumer is connected.', 'The backlog waits until one polls.'),
    stats({ 'Backlog': count(group.backlog), 'In flight': count(group.inFlight), 'Oldest': oldest(group), 'Dead letters': lettersCell(group) }),
    sideBySide(
      chart('Backlog', [{ label: 'Backlog', samples: backlogs(group) }, { label: 'In flight', samples: gauge(`group ${name} in flight`, group.inFlight) }]),
      chart('Messages a second', [{ label: 'In', samples: rate(`group ${name} in`, group.finished + group.backlog) }, { label: 'Out', samples: departures(group) }])),
    card('Topics', null,
      topics.length > 0
        ? table(topics.slice(skip, skip + PAGE), ({ topic }) => topic, [['Topic', ({ topic }) => link('topics', topic), 'wide'], ...progressColumns])
        : empty('This group has polled no topic', 'A topic counts in its backlog from the first poll.'),
      pager(visit, topics.length > skip + PAGE ? { skip: skip + PAGE } : undefined, topics.length > PAGE && plural(topics.length, 'topic'))),
    clientIds.length > 0 && card('Consumers', null, h('p.padded', {}, chips(clientIds.slice(0, PAGE))),
      clientIds.length > PAGE && footnote(`${PAGE} of ${count(clientIds.length)}. `, code('ferry group describe'), ' lists them all.')),
    card('Settings', null, facts({
      'Attempts': count(config.maxAttempts), 'Starts at': config.startLatest ? 'latest' : 'earliest', 'FIFO': config.fifo ? 'Yes' : 'No',
      'Lite parent': config.liteParent && [link('lite', config.liteParent), config.exclusive ? ', exclusive' : ', shared'],
      'Back-off': config.backoffMs.map(duration).join(', '), 'Created': when(group.createdMs),
    })),
  ] };
}
