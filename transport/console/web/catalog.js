// Pages of topics or groups. The cluster lists them in name order, and has no other index.
import { call } from './api.js';
import { count, plural } from './format.js';
import { PAGE, card, empty, filter, pager } from './parts.js';

/**
 * @import { Child } from './dom.js'
 * @import { Page, Visit } from './loader.js'
 */

/**
 * @template Item
 * @typedef {{ noun: string, list(request: Record<string, unknown>, signal: AbortSignal): Promise<[items: Item[], nextPage: string]> }} Catalog
 */

/** @type {Catalog<Ferry.Topic>} */
export const TOPICS = { noun: 'topic', list: (request, signal) => call('list-topics', request, { signal }).then((reply) => [reply.topics, reply.next_page]) };

/** @type {Catalog<Ferry.Group>} */
export const GROUPS = { noun: 'group', list: (request, signal) => call('list-groups', request, { signal }).then((reply) => [reply.groups, reply.next_page]) };

/** The most names that one call lists. */
const BATCH = 1000;

/** What a topic's or a group's name may be. The characters are in order. */
const NAMES = { characters: '%-.0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz|', longest: 127 };

/**
 * Returns the last possible name before all those with a prefix, for a list to start after.
 * @param {string} prefix
 * @param {typeof NAMES} names
 */
export function justBefore(prefix, { characters, longest }) {
  // No name can have such a prefix, so any start position will do.
  if (prefix.length > longest || [...prefix].some((character) => !characters.includes(character))) return '';
  const stem = prefix.slice(0, -1), lower = characters[characters.indexOf(prefix.slice(-1)) - 1];
  return lower ? `${stem}${lower}`.padEnd(longest, characters.slice(-1)) : stem;
}

/**
 * @template {{ name: string }} Item
 * @param {Visit} visit
 * @param {Catalog<Item>} catalog
 * @param {((item: Item) => boolean) | undefined} wanted
 */
async function readPage({ query: { prefix = '', page }, signal, report }, catalog, wanted) {
  /** @type {Item[]} */
  const items = [];
  for (let after = page || justBefore(prefix, NAMES), read = 0; ;) {
    const [batch, nextPage] = await catalog.list({ page: after, limit: wanted || read > 0 ? BATCH : PAGE + 1 }, signal);
    const named = batch.filter(({ name }) => name.startsWith(prefix));
    items.push(...named.filter(wanted ?? Boolean));
    read += named.length;
    if (items.length > PAGE) return { items: items.slice(0, PAGE), read, next: { page: items[PAGE - 1].name } };
    if (!nextPage || named.length < batch.length) return { items, read };
    after = nextPage;
    if (read > BATCH) report(`Looked at ${plural(read, catalog.noun)}…`);
  }
}

/**
 * Lists a page of topics or groups, with a filter by the start of their names.
 * @template {{ name: string }} Item
 * @param {Visit} visit
 * @param {Catalog<Item>} catalog
 * @param {{ title: string, above?: (items: Item[]) => Child, wanted?: (item: Item) => boolean, rows: (items: Item[]) => Child, none: Child }} list
 * @returns {Promise<Page>}
 */
export async function catalogPage(visit, catalog, { title, above, wanted, rows, none }) {
  const { items, read, next } = await readPage(visit, catalog, wanted);
  const { prefix, page } = visit.query;
  const unmatched = empty('Nothing matches', page ? 'The list now ends before this page.' : `None here has a name that starts with “${prefix}”.`);
  const summary = items.length > 0 && `${next || page ? `${count(items.length)} on this page` : plural(items.length, catalog.noun)}, by name`;
  return {
    body: [above?.(items), card(title, filter(visit, 'prefix', 'Name starts with'),
      items.length > 0 ? rows(items) : prefix || page ? unmatched : none, pager(visit, next, summary))],
    still: read > BATCH,
  };
}
