// The shards: who leads each, where its replicas are, and what is moving. This view needs no leader.
import { call, ifAvailable } from '../api.js';
import { h } from '../dom.js';
import { plural, size, word } from '../format.js';
import { actions, badge, card, empty, figure, footnote, notice, stats, table, withCode } from '../parts.js';
import { addButton, moveButton, rebalanceButton } from '../placing.js';
import { noteShards, stateBadge } from '../sharding.js';

/** @typedef {Ferry.ShardPlace & Partial<Ferry.ShardSize>} Row A user who does not administer the cluster is told no sizes. */

/** @param {Row} shard */
function replicasCell({ members, goal, settled }) {
  const coming = goal.filter((name) => !members.some((member) => member.name === name));
  return h('ul.replicas', {},
    members.map(({ name, role, trouble, voter }) => h('li', { key: name }, name,
      role === 'down' && badge('bad', 'down'), trouble && voter && badge('warn', word(trouble)),
      !settled && (goal.includes(name) ? !voter && badge('info', 'joining') : badge('plain', 'leaving')))),
    coming.map((name) => h('li', { key: name }, name, badge('info', 'joining'))));
}

/** @param {Row} shard */
const stateCell = (shard) => [stateBadge(shard), shard.state === 'moving' && shard.copy_bytes > 0 && [' ',
  h('progress', { max: shard.copy_bytes, value: shard.copied_bytes, 'aria-label': `Copy of shard ${shard.id}` }),
  ' ', h('span.muted', {}, `${size(shard.copied_bytes)} of ${size(shard.copy_bytes)}`)]];

/** @param {Row} shard */
const answers = ({ members }) => members.some(({ role }) => role !== 'down');

/** @param {Row} shard */
function troubleNotice({ id, state, members, waiting_for: waitingFor }) {
  const voters = members.filter(({ voter }) => voter), up = voters.filter(({ role }) => role !== 'down');
  if (state !== 'leaderless') return waitingFor && notice('warn', `Shard ${id} is held up.`, withCode(`It waits for ${waitingFor}.`));
  return notice('bad', `Shard ${id} has no leader.`,
    `Nothing on it is sent or delivered until a majority of its replicas can reach one another. This node reaches ${up.length} of ${voters.length}.`);
}

/**
 * @param {Ferry.Node[]} nodes
 * @param {Row[]} shards
 * @param {string[]} draining
 */
function nodesCard(nodes, shards, draining) {
  /** @param {(shard: Row) => boolean} has */
  const listed = (has) => {
    const ids = shards.filter(has).map(({ id }) => id);
    return ids.length > 0 ? `${ids.length > 1 ? 'shards' : 'shard'} ${ids.join(', ')}` : h('span.muted', {}, 'none');
  };
  return card('By node', null, table(nodes, ({ id }) => id, [
    ['Node', ({ name, role }) => [h('b', {}, name), role === 'down' && [' ', badge('bad', 'down')], draining.includes(name) && [' ', badge('info', 'draining')]]],
    ['Has', ({ name }) => listed(({ members }) => members.some((member) => member.name === name))],
    ['Leads', ({ name }) => listed(({ leader }) => leader === name)],
    ['Disk free', ({ role, disk_free: free }) => (role === 'down' ? h('span.muted', {}, '–') : size(free)), 'number'],
  ]));
}

/** @type {import('../loader.js').View} */
export async function shardsView({ signal }) {
  const [cluster, list] = await Promise.all([call('get-cluster', {}, { signal }), ifAvailable(call('list-shards', {}, { signal }))]);
  noteShards(cluster);
  /** @type {Row[]} */
  const shards = list?.shards ?? cluster.shards ?? [];
  if (shards.length === 0) return { body: card('Shards', null, empty('The cluster has one shard', 'Every node has a replica of it.')) };
  const { nodes, draining = [] } = cluster, takers = nodes.map(({ name }) => name).filter((name) => !draining.includes(name));
  const unknown = h('span.muted', {}, 'unknown');
  /** @type {Parameters<typeof table<Row>>[2]} */
  const administered = !list ? [] : [
    ['Messages', (shard) => (answers(shard) ? figure(shard.messages ?? 0) : unknown), 'number'],
    ['Size', (shard) => (answers(shard) ? size(shard.bytes ?? 0) : unknown), 'number'],
  ];
  if (list && shards.some((shard) => moveButton(shard, takers))) administered.push(['Actions', (shard) => actions(moveButton(shard, takers)), 'tools']);
  return { body: [
    list && h('div.actions.page-tools', {}, addButton(), rebalanceButton(list.replicas)),
    shards.map(troubleNotice),
    stats({
      'Shards with a leader': `${shards.filter(({ leader }) => leader).length} of ${shards.length}`,
      'Moving': figure(shards.filter(({ state }) => state === 'moving').length), 'Nodes': String(nodes.length),
    }),
    card('Shards', null, table(shards, ({ id }) => String(id), [
      ['Shard', ({ id }) => h('b', {}, String(id))],
      ['State', stateCell],
      ['Leader', ({ leader }) => leader || h('span.muted', {}, 'none')],
      ['Replicas', replicasCell, 'wide'],
      ...administered,
    ]), list && footnote(`A shard should have ${plural(list.replicas, 'replica')}. Messages include pending timers.`, list.rate > 0 && ` A node sends moving replicas at up to ${size(list.rate)} a second.`)),
    nodesCard(nodes, shards, draining),
  ] };
}
