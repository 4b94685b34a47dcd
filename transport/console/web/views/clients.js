// The consumers and producers of every node: by themselves, and as a part of a group's or a topic's view.
import { call } from '../api.js';
import { h } from '../dom.js';
import { SECOND, count, duration } from '../format.js';
import { PAGE, card, code, empty, figure, filter, footnote, link, notice, pager, segments, table } from '../parts.js';
import { amended, href } from '../route.js';

/**
 * @import { Child } from '../dom.js'
 * @typedef {Ferry.Replies['list-clients']} Clients
 * @typedef {{ group?: string, topic?: string }} Scope
 */

const PROTOCOLS = { grpc: 'RocketMQ gRPC', remoting: 'RocketMQ classic', ferry: 'Ferry API', http: 'HTTP' };
/** The rows of the part in another view. */
const FEW = 10;

/** @param {Child[]} text */
const muted = (...text) => h('span.muted', {}, text);

/** @param {Child[]} text */
const below = (...text) => h('div.muted', {}, text);

/** @param {Ferry.Client} client */
function heldCell({ group, held, held_at_least: atLeast }) {
  if (held === null) return muted(group ? 'unknown' : '–');
  return atLeast ? `${count(held)} or more` : figure(held);
}

/**
 * @param {Ferry.Client[]} clients
 * @param {Scope} scope whose columns are left out
 */
function clientTable(clients, scope) {
  /** @param {Ferry.Client} client */
  const filterOf = (client) => client.filter !== '*' && client.filter && code(client.filter);
  return table(clients, (client) => JSON.stringify([client.client_id, client.group, client.topic, client.user, client.protocol]), [
    ['Client', (client) => code(client.client_id), 'wide'],
    ['Kind', ({ kind }) => (kind === 'producer' ? kind : `${kind} consumer`)],
    ...scope.group ? [] : [/** @type {[string, (client: Ferry.Client) => Child]} */ (['Group', ({ group }) => (group ? link('groups', group) : muted('–'))])],
    scope.topic
      ? ['Filter', (client) => filterOf(client) || muted('–')]
      : ['Topic', (client) => [link('topics', client.topic), filterOf(client) && below(' ', filterOf(client))]],
    ['Protocol', ({ protocol, language, version }) => [PROTOCOLS[protocol], below(' ', h('bdi', {}, `${language} ${version}`.trim()))]],
    ['From', ({ address, node, user }) => [address, below(` to ${node}`, user && [' as ', h('bdi', {}, user)])]],
    ['Last seen', ({ silent_ms: silent }) => (silent < SECOND ? 'now' : `${duration(silent)} ago`), 'number'],
    ['Held', heldCell, 'number'],
  ]);
}

/**
 * Says what the list may lack.
 * @param {Clients} list
 */
function gaps({ unanswered_nodes: unanswered, full_nodes: full }) {
  const reasons = [
    unanswered.length > 0 && `${unanswered.join(', ')} did not answer, so any clients that call no other node are missing. `,
    full.length > 0 && `${full.join(', ')} had no room to keep track of more clients.`,
  ];
  return reasons.some(Boolean) && notice('warn', 'This list may be incomplete.', reasons);
}

const HIDDEN = 'Any clients of other topics and groups are hidden by your grants, as are the producers of a topic that you may not send to.';

/**
 * Fetches a page that has rows, unless it is the last. Clients that have just left can fill a page.
 * @param {Record<string, unknown>} request
 * @param {AbortSignal} signal
 * @returns {Promise<Clients>}
 */
async function fetchClients(request, signal) {
  const list = await call('list-clients', request, { signal });
  return list.clients.length === 0 && list.next_page ? fetchClients({ ...request, page: list.next_page }, signal) : list;
}

/**
 * Loads the clients of one group or one topic, for its view.
 * @param {Scope} scope
 * @param {AbortSignal} signal
 */
export async function clientsOf(scope, signal) {
  const list = await fetchClients({ ...scope, limit: FEW }, signal);
  return [gaps(list), card(scope.group ? 'Consumers' : 'Consumers and producers', list.next_page && h('a.button', { href: href('clients', '', scope) }, 'See all'),
    list.clients.length > 0 ? clientTable(list.clients, scope) : empty('No clients to show', 'A client is listed while it calls a node, and for 40 s afterwards.'),
    list.partly_hidden && footnote(HIDDEN))];
}

/** @type {import('../loader.js').View} */
export async function clientsView(visit) {
  const { signal, query: { group, topic, role = '', match, page } } = visit;
  const list = await fetchClients({ group, topic, role, match, page, limit: PAGE }, signal);
  const none = match?.trim() || page ? empty('Nothing matches', 'Try a shorter part of an id, an address or a user.')
    : empty('No clients to show', 'A client is listed from its first send, poll or subscription, as by ', code('ferry receive orders --group billing'), '.');
  const roles = segments('Role', [['All', ''], ['Consumers', 'consumer'], ['Producers', 'producer']]
    .map(([label, value]) => [label, amended(visit, { role: value, page: '' }), role === value]));
  return { body: [
    (group || topic) && notice('info', 'Only the clients', group && ['in group ', link('groups', group), ' '], topic && ['of topic ', link('topics', topic), ' '],
      'are listed. ', link('clients', '', 'See all clients')),
    gaps(list),
    card('Consumers and producers', [!group && roles, filter(visit, 'match', 'Id, address or user')],
      list.clients.length > 0 ? clientTable(list.clients, {}) : none,
      list.partly_hidden && footnote(HIDDEN),
      pager(visit, list.next_page ? { page: list.next_page } : undefined, list.clients.length > 0 && 'By id, with a row for each topic. Held messages are given out and not yet answered for.')),
  ] };
}
