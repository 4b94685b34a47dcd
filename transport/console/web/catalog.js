// Pages of topics or groups, which the cluster sorts, filters and sums up.
import { call } from './api.js';
import { moment, plural } from './format.js';
import { PAGE, card, empty, filter, pager, sortHead, stats } from './parts.js';
import { amended } from './route.js';
import { missingNotice } from './sharding.js';

/**
 * @import { Child } from './dom.js'
 * @import { Page, Visit } from './loader.js'
 * @typedef {(label: string, sort: string) => ReturnType<typeof sortHead>} By makes the heading of a column that sorts
 */

/**
 * @template Item, Totals
 * @typedef {object} Catalog
 * @property {string} noun
 * @property {Record<string, string>} sorts with the words for each
 * @property {(request: Record<string, unknown>, signal: AbortSignal) => Promise<Ferry.Ordered & { items: Item[], count?: number, totals?: Totals }>} list
 */

/** @type {Catalog<Ferry.ListedTopic, Ferry.TopicTotals>} */
export const TOPICS = {
  noun: 'topic', sorts: { name: 'name', size: 'size', rate: 'rate', timers: 'pending timers' },
  list: (request, signal) => call('list-topics', request, { signal }).then((reply) => ({ ...reply, items: reply.topics, count: reply.totals?.topics })),
};

/** @type {Catalog<Ferry.ListedGroup, Ferry.GroupTotals>} */
export const GROUPS = {
  noun: 'group', sorts: { name: 'name', backlog: 'backlog', growth: 'growth', age: 'oldest message', 'dead-letters': 'dead letters' },
  list: (request, signal) => call('list-groups', request, { signal }).then((reply) => ({ ...reply, items: reply.groups, count: reply.totals?.groups })),
};

/**
 * Lists a page of topics or groups, with a filter by a part of their names, and the totals of all pages.
 * @template Item, Totals
 * @param {Visit} visit
 * @param {Catalog<Item, Totals>} catalog
 * @param {{ title: string, having?: string, first?: string, above?: (items: Item[]) => Child, sums?: (totals: Totals) => Record<string, Child>,
 *   rows: (items: Item[], by: By, lacking: boolean) => Child, none: Child }} list first is the order until another is chosen, and lacking says that a shard did not answer
 * @returns {Promise<Page>}
 */
export async function catalogPage(visit, { noun, sorts, list }, { title, having, first = 'name', above, sums, rows, none }) {
  const { signal, query: { page, sort: asked = '' } } = visit, match = visit.query.match?.trim(), sort = Object.hasOwn(sorts, asked) ? asked : first;
  const { items, count, totals, next_page: nextPage, ordered_at: orderedAt, missing_shards: missing } = await list({ sort, match, having, page, limit: PAGE }, signal);
  /** @type {By} */
  const by = (label, key) => sortHead(label, amended(visit, { sort: key, page: '' }), key === sort && (key === 'name' ? 'ascending' : 'descending'));
  const unmatched = empty('Nothing matches', page ? 'The list now ends before this page.' : `None here has “${match}” in its name.`);
  const order = `by ${sorts[sort]}${page && sort !== 'name' && orderedAt ? ` as of ${moment(Date.parse(orderedAt)).slice(-8)}` : ''}`;
  const summary = items.length > 0 && (count === undefined ? order : `${count > items.length ? `${items.length} of ` : ''}${plural(count, noun)}, ${order}`);
  return { body: [
    above?.(items),
    missingNotice(missing),
    !missing && totals && sums && stats(sums(totals)),
    card(title, filter(visit, 'match', 'Name contains'),
      items.length > 0 ? rows(items, by, Boolean(missing)) : missing ? empty('None on the shards that answer') : match || page ? unmatched : none, pager(visit, nextPage ? { page: nextPage } : undefined, summary)),
  ] };
}
