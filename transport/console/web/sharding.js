// What the page knows of the cluster's shards. Until the cluster is split it knows of none, and never says the word.
import { h } from './dom.js';
import { plural } from './format.js';
import { badge, link, notice } from './parts.js';

/** @import { Child } from './dom.js' */

/** @type {number[]} */
let known = [];

export const isSplit = () => known.length > 0;

export const shardIds = () => known;

/** @param {{ shards?: Ferry.ShardPlace[] }} cluster */
export function noteShards({ shards = [] }) {
  known = shards.map(({ id }) => id);
}

/**
 * @param {number} offset
 * @param {number | undefined} shard
 */
export const offsetText = (offset, shard) => (shard === undefined ? String(offset) : `${offset} on shard ${shard}`);

const STATES = /** @type {const} */ ({
  ok: ['good', 'ok'], forming: ['info', 'forming'], moving: ['info', 'moving'], degraded: ['warn', 'degraded'], leaderless: ['bad', 'no leader'],
});

/** @param {Ferry.ShardPlace} shard */
export const stateBadge = ({ state }) => badge(STATES[state][0], STATES[state][1]);

/** @param {Ferry.MissingShard[] | undefined} missing */
export const missingNotice = (missing) => missing && notice('bad',
  missing.length > 1 ? `${plural(missing.length, 'shard')} do not answer: ${missing.map(({ shard }) => shard).join(', ')}.` : `Shard ${missing[0].shard} does not answer.`,
  `This page leaves out what ${missing.length > 1 ? 'they hold' : 'it holds'}. `, link('shards', '', 'See the shards'));

/**
 * A group also has an error if one of its messages is damaged.
 * @param {{ error?: string }} described
 */
export const lacksShard = ({ error }) => error?.startsWith('the figures leave out') ?? false;

/**
 * Shows a figure that may lack a shard's part as no more than is known.
 * @param {unknown} lacking
 * @param {number | undefined} value
 * @param {Child} shown
 */
export function unlessLacking(lacking, value, shown) {
  if (!lacking) return shown;
  return value ? [shown, h('span.muted.more', {}, ' or more')] : h('span.muted', {}, 'unknown');
}
