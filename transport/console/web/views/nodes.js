// The nodes, and how far each is behind. This view needs no leader.
import { call } from '../api.js';
import { MOST_LINES, chart, sideBySide } from '../chart.js';
import { h } from '../dom.js';
import { count, plural, size, word } from '../format.js';
import { badge, card, code, empty, figure, footnote, link, notice, stats, table } from '../parts.js';
import { gauge, rate } from '../samples.js';
import { isSplit, noteShards } from '../sharding.js';

/** @import { Child } from '../dom.js' */

const TONES = /** @type {const} */ ({ leader: 'good', follower: 'plain', learner: 'info', down: 'bad' });
/** Beyond this the cluster stops trusting a node's clock. */
const TOLERATED_SKEW_MS = 250;

/** @param {Ferry.Node} node */
const isUp = (node) => node.role !== 'down';

/** @param {(node: Ferry.Node) => Child} cell */
const ifUp = (cell) => (/** @type {Ferry.Node} */ node) => (isUp(node) ? cell(node) : h('span.muted', {}, '–'));

/** @type {import('../loader.js').View} */
export async function nodesView({ signal }) {
  const cluster = await call('get-cluster', {}, { signal }), { leader, nodes, term, cluster_id: clusterId, waiting_for: waitingFor } = cluster;
  noteShards(cluster);
  if (nodes.length === 0) {
    return { body: card('Members', null, empty('This node is in no cluster yet', waitingFor ? `It waits for ${waitingFor}.`
      : ['Start one with ', code('ferry cluster init'), ', or add the node to one with ', code('ferry cluster join'), '.'])) };
  }
  const up = nodes.filter(isUp), newest = Math.max(...nodes.map((node) => node.applied_index));
  /** @param {Ferry.Node} node */
  const lag = (node) => newest - node.applied_index;
  return { body: [
    waitingFor && notice('warn', 'This node is joining the cluster.', `It waits for ${waitingFor}.`),
    !leader && notice('bad', isSplit() ? 'The catalog has no leader.' : 'There is no leader.',
      isSplit() ? 'No topic, group or user can be made or changed until a majority of its voters' : 'Nothing is sent or delivered until a majority of the nodes',
      ` can reach one another. This node reaches ${up.length} of ${nodes.length}.`),
    leader && up.length < nodes.length && notice('warn', `${plural(nodes.length - up.length, 'node is', 'nodes are')} down.`,
      isSplit() ? ['The catalog still has a leader. ', link('shards', '', 'See the shards')] : 'The cluster still has a leader.'),
    stats({ 'Leader': leader || 'None', 'Nodes up': `${up.length} of ${nodes.length}`, 'Greatest lag': plural(Math.max(0, ...up.map(lag)), 'entry', 'entries'), 'Term': count(term) }),
    card('Members', null, table(nodes, (node) => node.id, [
      ['Name', (node) => h('b', {}, node.name)],
      ['Role', ({ role, trouble }) => [badge(TONES[role], role), trouble && [' ', badge('warn', word(trouble))]]],
      ['Address', (node) => code(node.address)],
      ['Applied entry', ifUp((node) => count(node.applied_index)), 'number'],
      ['Lag', ifUp((node) => figure(lag(node))), 'number'],
      ['Disk free', ifUp((node) => size(node.disk_free)), 'number'],
      ['Clock skew', ifUp(({ clock_skew_ms: skew }) => (Math.abs(skew) > TOLERATED_SKEW_MS ? badge('warn', `${count(skew)} ms`) : `${skew} ms`)), 'number'],
      ['Version', (node) => node.version],
    ]), footnote('Cluster ', code(clusterId), ', as this node sees it. Lag is in log entries, behind the node that has applied most.',
      isSplit() && [' The roles, the entries and the term are those of the catalog. Each ', link('shards', '', 'shard'), ' has its own.'])),
    sideBySide(
      chart('Lag', nodes.slice(0, MOST_LINES).map((node) => ({ label: node.name, samples: gauge(`lag ${node.id}`, isUp(node) ? lag(node) : undefined) }))),
      chart('Entries a second', [{ label: 'Applied', samples: rate('applied', newest) }])),
  ] };
}
