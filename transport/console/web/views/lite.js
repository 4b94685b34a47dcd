// The parents of lite topics, and who owns each lite topic of one.
import { call } from '../api.js';
import { TOPICS, catalogPage, justBefore } from '../catalog.js';
import { h } from '../dom.js';
import { size } from '../format.js';
import { PAGE, badge, card, code, empty, figure, filter, link, pager, table } from '../parts.js';

/** @import { View } from '../loader.js' */

const NAMES = { characters: '-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz', longest: 64 };

/** @type {View} */
export const liteList = (visit) => catalogPage(visit, TOPICS, {
  title: 'Parent topics',
  wanted: (topic) => topic.lite_topics > 0 || topic.type === 'lite',
  none: empty('No lite topics', 'The first send makes one: ', code('ferry send chats hello --lite-topic chat-42')),
  rows: (topics) => table(topics, (topic) => topic.name, [
    ['Topic', (topic) => link('lite', topic.name), 'wide'],
    ['Lite topics', (topic) => figure(topic.lite_topics), 'number'],
    ['Messages', (topic) => figure(topic.messages), 'number'],
    ['Size', (topic) => size(topic.bytes), 'number'],
  ]),
});

/** @param {Ferry.LiteTopic} lite */
function ownerCell({ owner, subscribers, backlog }) {
  if (owner) return code(owner);
  if (subscribers > 0) return h('span.muted', {}, 'shared');
  return backlog > 0 ? badge('warn', 'nobody') : h('span.muted', {}, 'nobody');
}

/** @type {View} */
export async function liteView(visit) {
  const { name: topic, signal, query: { prefix = '', page } } = visit;
  // This list's page token is the name that precedes the page.
  const { lite_topics: liteTopics, next_page: nextPage } = await call('list-lite-topics', { topic, page: page || justBefore(prefix, NAMES), limit: PAGE }, { signal });
  const rows = liteTopics.filter(({ name }) => name.startsWith(prefix));
  const none = prefix || page ? empty('Nothing matches', 'Try a shorter start of a name.') : empty('No lite topics', 'Nothing has been sent or subscribed to in this topic.');
  return { body: card('Owners', filter(visit, 'prefix', 'Name starts with'),
    rows.length === 0 ? none : table(rows, ({ name, group }) => `${name} ${group}`, [
      ['Lite topic', ({ name }) => code(name)],
      ['Group', ({ group }) => (group ? link('groups', group) : h('span.muted', {}, 'none is bound'))],
      ['Owner', ownerCell],
      ['Subscribers', ({ subscribers }) => figure(subscribers), 'number'],
      ['Backlog', ({ backlog }) => figure(backlog), 'number'],
      ['Messages', ({ messages }) => figure(messages), 'number'],
    ]),
    pager(visit, nextPage && rows.length === liteTopics.length ? { page: nextPage } : undefined, rows.length > 0 && 'By name. Only an exclusive group has owners.')) };
}
