// Adding shards, and moving their replicas. Each is a button that asks first.
import { call, newIdempotencyKey } from './api.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { plural, size } from './format.js';
import { button, choice, field } from './parts.js';
import { isSplit } from './sharding.js';

const STEP_MS = 1000;

const splitWarning = () => !isSplit() && h('p', {}, 'This splits the cluster into a catalog and shards, which cannot be undone. Every node must run this release.');

export const addButton = () => button('Add a shard', () => {
  const idempotencyKey = newIdempotencyKey();
  ask({
    title: 'Add a shard?', verb: 'Add', final: true,
    text: [h('p', {}, 'New topics can then go to it. Existing topics stay where they are, and a shard cannot be removed.'), splitWarning()],
  }, async () => {
    const { id, replicas } = await call('add-shard', {}, { idempotencyKey });
    return `Added shard ${id}, on ${replicas.join(', ')}.`;
  });
});

/**
 * Is left out if every node has a replica.
 * @param {Ferry.ShardPlace & { bytes?: number }} shard
 * @param {string[]} nodes those that may take one
 */
export function moveButton({ id, goal, bytes }, nodes) {
  const free = nodes.filter((name) => !goal.includes(name));
  /** @param {string[]} names */
  const options = (names) => names.map((name) => /** @type {[string, string]} */ ([name, name]));
  return free.length > 0 && button('Move', () => ask({
    title: `Move a replica of shard ${id}?`, verb: 'Move',
    text: [
      h('div.fields', {}, choice('From', { name: 'from' }, options(goal)), choice('To', { name: 'to' }, options(free))),
      h('p', {}, `The new replica gets a copy${bytes ? ` of about ${size(bytes)}` : ''}, and then the old one is deleted. The shard goes on serving.`), splitWarning(),
    ],
  }, async ({ fields: { from, to } }) => {
    await call('move-shard', { shard: id, from, to });
    return `Shard ${id} is moving from ${from} to ${to}.`;
  }));
}

/** @param {number} replicas how many a shard should have now */
export const rebalanceButton = (replicas) => button('Rebalance', () => ask({
  title: 'Rebalance the shards?', verb: 'Rebalance',
  text: [
    h('p', {}, 'Replicas and leaders move until they are spread evenly over the nodes. The shards go on serving.'),
    h('div.fields', {}, field('Replicas of each shard', { name: 'replicas', type: 'number', min: 1, max: 99, value: replicas, required: true })), splitWarning(),
  ],
}, async ({ fields, closed, report }) => {
  const wanted = Number(fields.replicas);
  while (!closed.aborted) {
    const { done, shards } = await call('rebalance-shards', { replicas: wanted === replicas ? undefined : wanted });
    if (done) return 'Replicas and leaders are spread evenly.';
    const moving = shards.filter(({ settled }) => !settled).length;
    report(`${moving > 0 ? `${plural(moving, 'shard is', 'shards are')} moving` : 'Spreading the leaders'}. Closing this lets the moves end, and starts no more.`);
    await new Promise((resolve) => setTimeout(resolve, STEP_MS));
  }
  return 'The rebalance was stopped. The moves that have begun go on.';
}));
