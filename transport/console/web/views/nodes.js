// The nodes, and how far each is behind. This view needs no leader.
import { call } from '../api.js';
import { MOST_LINES, chart, sideBySide } from '../chart.js';
import { h } from '../dom.js';
import { count, plural, size, word } from '../format.js';
import { badge, card, code, empty, figure, footnote, notice, stats, table } from '../parts.js';
import { gauge, rate } from '../samples.js';

/** @import { Child } from '../dom.js' */

const TONES = /** @type {const} */ ({ ROLE_LEADER: 'good', ROLE_FOLLOWER: 'plain', ROLE_LEARNER: 'info', ROLE_DOWN: 'bad' });
/** Beyond this the cluster stops trusting a node's clock. */
const TOLERATED_SKEW_MS = 250;

/** @param {Ferry.NodeStatus} node */
const isUp = (node) => node.role !== 'ROLE_DOWN';

/** @param {(node: Ferry.NodeStatus) => Child} cell */
const ifUp = (cell) => (/** @type {Ferry.NodeStatus} */ node) => (isUp(node) ? cell(node) : h('span.muted', {}, '–'));

/** @type {import('../loader.js').View} */
export async function nodesView({ signal }) {
  const { leader, nodes, term, clusterId } = await call('ClusterStatus', {}, { signal });
  if (nodes.length === 0) {
    return { body: card('Members', null, empty('This node is in no cluster yet',
      'Start one with ', code('ferry cluster init'), ', or add the node to one with ', code('ferry cluster join'), '.')) };
  }
  const up = nodes.filter(isUp), newest = Math.max(...nodes.map((node) => node.appliedIndex));
  /** @param {Ferry.NodeStatus} node */
  const lag = (node) => newest - node.appliedIndex;
  return { body: [
    !leader && notice('bad', 'There is no leader.', `Nothing is sent or delivered until a majority of the nodes can reach one another. This node reaches ${up.length} of ${nodes.length}.`),
    leader && up.length < nodes.length && notice('warn', `${plural(nodes.length - up.length, 'node is', 'nodes are')} down.`, 'The cluster still has a leader.'),
    stats({ 'Leader': leader || 'None', 'Nodes up': `${up.length} of ${nodes.length}`, 'Greatest lag': plural(Math.max(0, ...up.map(lag)), 'entry', 'entries'), 'Term': count(term) }),
    card('Members', null, table(nodes, (node) => node.member.id, [
      ['Name', (node) => h('b', {}, node.member.name)],
      ['Role', ({ role, trouble }) => [badge(TONES[role], word(role, 'ROLE_')), trouble !== 'TROUBLE_NONE' && [' ', badge('warn', word(trouble, 'TROUBLE_'))]]],
      ['Address', (node) => code(node.member.address)],
      ['Applied entry', ifUp((node) => count(node.appliedIndex)), 'number'],
      ['Lag', ifUp((node) => figure(lag(node))), 'number'],
      ['Disk free', ifUp((node) => size(node.diskFree)), 'number'],
      ['Clock skew', ifUp(({ clockSkewMs: skew }) => (Math.abs(skew) > TOLERATED_SKEW_MS ? badge('warn', `${count(skew)} ms`) : `${skew} ms`)), 'number'],
      ['Version', (node) => node.member.version],
    ]), footnote('Cluster ', code(clusterId), ', as this node sees it. Lag is in log entries, behind the node that has applied most.')),
    sideBySide(
      chart('Lag', nodes.slice(0, MOST_LINES).map((node) => ({ label: node.member.name, samples: gauge(`lag ${node.member.id}`, isUp(node) ? lag(node) : undefined) }))),
      chart('Entries a second', [{ label: 'Applied', samples: rate('applied', newest) }])),
  ] };
}
