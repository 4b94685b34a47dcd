// The topics, and one topic with the groups that read it.
import { call } from '../api.js';
import { TOPICS, catalogPage } from '../catalog.js';
import { MOST_LINES, chart, sideBySide } from '../chart.js';
import { h } from '../dom.js';
import { count, duration, plural, size } from '../format.js';
import { heldNotice, pausedBadge } from '../held.js';
import { lastHour } from '../lasthour.js';
import { topicListTools, topicTools } from '../manage.js';
import { badge, card, code, empty, facts, figure, footnote, link, notice, stats, table, when } from '../parts.js';
import { href } from '../route.js';
import { unlessLacking } from '../sharding.js';
import { clientsOf } from './clients.js';
import { progressColumns, rateCell } from './groups.js';

/** @import { View } from '../loader.js' */

/** The most readers that the cluster lists for a topic. */
const MOST_READERS = 1000;

/** @param {Ferry.Topic} topic */
const timersCell = (topic) =>
  [topic.timers_paused && [pausedBadge(topic), ' '], topic.timers_pending > 0 ? link('timers', topic.name, count(topic.timers_pending)) : figure(0)];

/**
 * A dead-letter queue names none, since it is on all.
 * @type {[string, (topic: Ferry.Topic) => string]}
 */
const SHARDS_COLUMN = ['Shards', ({ shards }) => shards?.join(', ') ?? 'all'];

/** @type {View} */
export const topicList = (visit) => catalogPage(visit, TOPICS, {
  title: 'All topics',
  above: (topics) => [topicListTools(), heldNotice(topics)],
  none: empty('No topics to show', 'The first send makes one: ', code('ferry send orders hello')),
  sums: (totals) => ({
    'Topics': count(totals.topics), 'In/s': rateCell(totals.in_rate), 'Messages': count(totals.messages), 'Size': size(totals.bytes), 'Pending timers': count(totals.timers_pending),
  }),
  rows: (topics, by) => table(topics, (topic) => topic.name, [
    [by('Name', 'name'), ({ name, error }) => [link('topics', name), error && [' ', badge('bad', 'shard down')]], 'wide'],
    ['Type', (topic) => topic.type],
    ...topics.some(({ shards }) => shards) ? [SHARDS_COLUMN] : [],
    [by('In/s', 'rate'), ({ error, in_rate: rate }) => unlessLacking(error, rate, rateCell(rate)), 'number'],
    ['Messages', ({ error, messages }) => unlessLacking(error, messages, figure(messages)), 'number'],
    [by('Size', 'size'), ({ error, bytes }) => unlessLacking(error, bytes, size(bytes)), 'number'],
    [by('Timers', 'timers'), (topic) => unlessLacking(topic.error, topic.timers_pending, timersCell(topic)), 'number'],
  ]),
});

/** @param {Ferry.Topic} topic */
const partsCard = ({ name, parts = [] }) => parts.length > 0 && card('Shards', link('shards', '', 'See the shards'),
  table(parts, ({ shard }) => String(shard), [
    ['Shard', ({ shard }) => h('b', {}, String(shard))],
    ['Messages', ({ shard, messages }) => (messages > 0 ? h('a', { href: href('messages', name, { shard }) }, count(messages)) : figure(0)), 'number'],
    ['Size', ({ bytes }) => size(bytes), 'number'],
    ['Timers', (part) => figure(part.timers_pending), 'number'],
    ['Next offset', (part) => count(part.next_offset), 'number'],
  ]), footnote('Each shard counts its own offsets.'));

/**
 * @param {string} topic
 * @param {Ferry.Holder} holder
 */
const holderNotice = (topic, { group, overdue }) => notice('warn', `Keeping ${plural(overdue, 'message')} past the retention.`, group
  ? [link('groups', group), ' has yet to finish that much. Consume it, or give it up with ', code(`ferry group forget ${group} --topic ${topic}`), '.']
  : 'No group reads this topic yet, and what it holds waits for the first.');

/** @type {View} */
export async function topicView({ name, signal }) {
  const topic = await call('get-topic', { topic: name }, { signal }), { holder, readers = [] } = topic;
  // They keep their order by name, so that a line keeps its colour.
  const furthest = readers.toSorted((a, b) => b.backlog - a.backlog).slice(0, MOST_LINES - 1);
  const charted = readers.filter((reader) => furthest.includes(reader));
  const [whole, ...pasts] = await Promise.all([undefined, ...charted].map((reader) => lastHour({ topic: name, group: reader?.group }, signal)));
  return { body: [
    topicTools(topic),
    heldNotice([topic]),
    holder && holder.overdue > 0 && holderNotice(name, holder),
    stats({
      'Messages': link('messages', name, count(topic.messages)), 'Size': size(topic.bytes), 'Pending timers': timersCell(topic),
      'Schedules': topic.schedules > 0 ? h('a', { href: href('schedules', '', { topic: name }) }, count(topic.schedules)) : figure(0),
      'Lite topics': topic.lite_topics > 0 ? link('lite', name, count(topic.lite_topics)) : figure(0),
    }),
    sideBySide(
      chart('Backlog', charted.map(({ group }, i) => ({ label: group, samples: pasts[i].backlog }))),
      chart('Messages a second', [
        ...charted.map(({ group }, i) => ({ label: `Out to ${group}`, samples: pasts[i].departures })),
        { label: 'In', samples: whole.arrivals },
      ])),
    card('Groups', null,
      readers.length > 0
        ? table(readers, ({ group }) => group, [['Group', ({ group }) => link('groups', group), 'wide'], ...progressColumns()])
        : empty('No groups to show', 'A group is listed once it is tied to this topic, as by a poll.'),
      topic.partly_hidden && footnote('Some groups are hidden by your grants.'),
      charted.length < readers.length && footnote(`The charts show the ${charted.length} groups with most backlog.`,
        readers.length === MOST_READERS && ` Only the first ${count(MOST_READERS)} groups by name are looked at.`)),
    partsCard(topic),
    await clientsOf({ topic: name }, signal),
    card('Settings', null, facts({
      'Type': topic.type, 'Retention': topic.retention_ms > 0 ? duration(topic.retention_ms) : 'Forever',
      'Size limit': topic.max_bytes > 0 ? size(topic.max_bytes) : 'None', 'Keeps unacked': topic.keep_unacked ? 'Yes' : 'No',
      'Queues for classic clients': [count(topic.queues), topic.parts && ' on each shard'],
      'Held most by': holder && [holder.group ? link('groups', holder.group) : 'No group yet', `, ${count(holder.messages)} unfinished`],
      'Shards': topic.shards && link('shards', '', topic.shards.join(', ')), 'Next offset': !topic.parts && count(topic.next_offset), 'Created': when(topic.created),
    })),
  ] };
}
