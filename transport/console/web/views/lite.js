// The parents of lite topics, and who owns each lite topic of one.
import { call } from '../api.js';
import { TOPICS, catalogPage } from '../catalog.js';
import { h } from '../dom.js';
import { size } from '../format.js';
import { PAGE, badge, card, code, empty, figure, filter, footnote, link, pager, table } from '../parts.js';

/** @import { View } from '../loader.js' */

/** @type {View} */
export const liteList = (visit) => catalogPage(visit, TOPICS, {
  title: 'Parent topics',
  having: 'lite-topics',
  sums: (totals) => ({ 'Parents': figure(totals.topics), 'Lite topics': figure(totals.lite_topics), 'Size': size(totals.bytes) }),
  none: empty('No lite topics', 'The first send makes one: ', code('ferry send chats hello --lite-topic chat-42')),
  rows: (topics, by) => table(topics, (topic) => topic.name, [
    [by('Topic', 'name'), (topic) => link('lite', topic.name), 'wide'],
    ['Lite topics', (topic) => figure(topic.lite_topics), 'number'],
    ['Messages', (topic) => figure(topic.messages), 'number'],
    [by('Size', 'size'), (topic) => size(topic.bytes), 'number'],
  ]),
});

const hidden = () => h('span.muted', {}, 'hidden');

/** @param {Ferry.LiteTopic} lite */
function groupCell({ group, group_hidden: groupHidden }) {
  if (group) return link('groups', group);
  return h('span.muted', {}, groupHidden ? 'Hidden by your grants' : 'none is bound');
}

/** @param {Ferry.LiteTopic} lite */
function ownerCell({ group, group_hidden: groupHidden, owner, subscribers, backlog }) {
  if (groupHidden) return hidden();
  if (owner) return code(owner);
  if (!group || subscribers > 0) return h('span.muted', {}, group ? 'shared' : '–');
  return backlog ? badge('warn', 'nobody') : h('span.muted', {}, 'nobody');
}

/** @type {View} */
export async function liteView(visit) {
  const { name: topic, signal, report, query: { match = '', page } } = visit;
  /** @param {string | undefined} from */
  const fetchPage = (from) => call('list-lite-topics', { topic, match, page: from, limit: PAGE }, { signal });
  // The broker searches a bounded stretch of names in one call.
  let list = await fetchPage(page), still = false;
  for (; list.lite_topics.length === 0 && list.next_page; still = true) {
    report('Searching…');
    list = await fetchPage(list.next_page);
  }
  const { lite_topics: rows, next_page: nextPage } = list;
  const none = match.trim() || page ? empty('Nothing matches', 'Try a shorter part of a name.') : empty('No lite topics', 'Nothing has been sent or subscribed to in this topic.');
  return { still, body: card('Owners', filter(visit, 'match', 'Name contains'),
    rows.length === 0 ? none : table(rows, ({ name, group }) => `${name} ${group}`, [
      ['Lite topic', ({ name }) => code(name)],
      ['Group', groupCell],
      ['Owner', ownerCell],
      ['Subscribers', (lite) => (lite.group_hidden ? hidden() : figure(lite.subscribers)), 'number'],
      ['Backlog', (lite) => (lite.backlog_hidden ? hidden() : figure(lite.backlog)), 'number'],
      ['Messages', ({ messages }) => figure(messages), 'number'],
    ]),
    rows.some(({ group, group_hidden: groupHidden }) => !group && !groupHidden) &&
      footnote('With no bound group, the backlog is the greatest among the groups that read the topic, unless they are hidden by your grants.'),
    pager(visit, nextPage ? { page: nextPage } : undefined, rows.length > 0 && 'By name. Only an exclusive group has owners.')) };
}
