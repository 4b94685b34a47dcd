// What needs attention, or that all is well. With no leader it still shows the nodes.
import { call } from '../api.js';
import { chart, sideBySide } from '../chart.js';
import { h } from '../dom.js';
import { count, moment, plural, size, word } from '../format.js';
import { lastHour } from '../lasthour.js';
import { badge, card, figure, footnote, link, notice, stats, table, withCode } from '../parts.js';
import { href } from '../route.js';
import { isSplit, noteShards, stateBadge, unlessLacking } from '../sharding.js';
import { growth, oldest, rateCell } from './groups.js';

/** @import { View } from '../loader.js' */

/**
 * Where to look into each kind of concern: for one name, and for all that share it.
 * @type {Record<string, [label: string, section: string, list?: string]>}
 */
const LEADS = {
  behind: ['See the group', 'groups', href('groups', '', { sort: 'age' })],
  growing: ['See the group', 'groups', href('groups', '', { sort: 'growth' })],
  dead_letters: ['See the dead letters', 'dead-letters', href('dead-letters')],
  late_timers: ['See the timers', 'timers', href('timers')],
  paused_timers: ['See the timers', 'timers', href('timers')],
  past_retention: ['See the topic', 'topics', href('topics', '', { sort: 'size' })],
  transactions: ['See the transactions', 'transactions'],
  shard: ['See the shards', 'shards'],
};

/** @param {Ferry.Concern} concern */
function concernItem({ kind, severity, text, name = '', others = 0 }) {
  const [label, section, list] = LEADS[kind] ?? ['See the nodes', 'nodes'];
  return h('li', { key: `${kind} ${list ? '' : text}` },
    badge(severity === 'critical' ? 'bad' : 'warn', severity),
    h('span', {}, withCode(text)),
    h('span.leads', {}, link(section, list ? name : '', label), others > 0 && list && h('a', { href: list }, 'See all')));
}

/**
 * In a split cluster a role is the catalog's, and would be taken for a shard's.
 * @param {Ferry.Node['role']} role
 */
function roleBadge(role) {
  if (role === 'down') return badge('bad', role);
  return isSplit() ? badge('good', 'up') : badge(role === 'leader' ? 'good' : 'plain', role);
}

/** @param {Ferry.Node[]} nodes */
const nodesCard = (nodes) => card('Nodes', link('nodes', '', 'Details'), h('ul.members', {}, nodes.map(({ id, name, role, trouble, disk_free: free }) =>
  h('li', { key: id }, h('b', {}, name), roleBadge(role),
    trouble && badge('warn', word(trouble)), role !== 'down' && h('span.muted', {}, `${size(free)} free`)))));

/** @param {Ferry.ShardPlace[]} shards */
const shardsCard = (shards) => card('Shards', link('shards', '', 'Details'), h('ul.members', {}, shards.map((shard) =>
  h('li', { key: String(shard.id) }, h('b', {}, `Shard ${shard.id}`), stateBadge(shard), shard.leader && h('span.muted', {}, `led by ${shard.leader}`)))));

/** @param {Ferry.Figures} figures */
function behindCard({ behind, growing, backlogs, missing_shards: missing }) {
  const named = new Map([behind, growing, backlogs].flatMap(({ first }) => first).map((group) => [group.name, group]));
  const groups = [...named.values()].sort((a, b) => b.backlog - a.backlog);
  return groups.length > 0 && card('Furthest behind', h('a', { href: href('groups', '', { sort: 'backlog' }) }, `${plural(backlogs.count, 'group')} with a backlog`),
    table(groups, ({ name }) => name, [
      ['Group', ({ name }) => link('groups', name), 'wide'],
      ['Backlog', ({ backlog }) => unlessLacking(missing, backlog, figure(backlog)), 'number'],
      ['Last minute', ({ recent }) => growth(recent), 'number'],
      ['Oldest', oldest, 'number'],
      ['Out/s', ({ recent }) => rateCell(recent.out_rate), 'number'],
    ]));
}

/** @param {Ferry.Figures} figures */
const holdersCard = ({ holders: { first }, missing_shards: missing }) => first.length > 0 && card('Holding disk', h('a', { href: href('topics', '', { sort: 'size' }) }, 'Topics by size'),
  table(first, ({ name }) => name, [
    ['Group', ({ holder }) => (holder.group ? link('groups', holder.group) : h('span.muted', {}, 'No group yet'))],
    ['In topic', ({ name }) => link('topics', name), 'wide'],
    ['Unfinished', ({ holder }) => unlessLacking(missing, holder.messages, count(holder.messages)), 'number'],
    ['About', ({ holder }) => size(holder.bytes), 'number'],
    ['Past retention', ({ holder }) => figure(holder.overdue), 'number'],
  ]));

/** @type {View} */
export async function overviewView({ signal }) {
  const { well, attention, cluster: { nodes, shards }, figures } = await call('get-overview', {}, { signal });
  noteShards({ shards });
  /** @param {number} value */
  const total = (value, format = count) => unlessLacking(figures?.missing_shards, value, format(value));
  const past = figures && await lastHour({}, signal);
  return { body: [
    well ? notice('good', 'All is well.', figures?.partly_hidden ? 'As far as your grants show, nothing needs attention.' : 'Every node is up, and nothing needs attention.')
      : card('Needs attention', null, h('ul.concerns', {}, attention.map(concernItem))),
    figures && stats({
      'Nodes up': `${nodes.filter(({ role }) => role !== 'down').length} of ${nodes.length}`, 'Backlog': total(figures.groups.backlog),
      'Dead letters': total(figures.groups.dead_letters), 'Pending timers': total(figures.topics.timers_pending), 'Stored': total(figures.topics.bytes + figures.topics.timer_bytes, size),
    }),
    past && sideBySide(
      chart('Backlog', [{ label: 'Backlog', samples: past.backlog }]),
      chart('Messages a second', [{ label: 'In', samples: past.arrivals }, { label: 'Out to all groups', samples: past.departures }])),
    figures && [behindCard(figures), holdersCard(figures)],
    nodes.length > 0 && nodesCard(nodes),
    shards && shardsCard(shards),
    figures && footnote(`${plural(figures.topics.topics, 'topic')} and ${plural(figures.groups.groups, 'group')}, as of ${moment(Date.parse(figures.as_of)).slice(-8)}.`,
      figures.partly_hidden && ' The figures cover only what your grants show.'),
  ] };
}
