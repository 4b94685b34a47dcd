// The settings of topics and groups, as the fields of a form.
import { h } from './dom.js';
import { exactDuration } from './format.js';
import { TYPED, choice, field } from './parts.js';

/**
 * @template Item
 * @typedef {object} Setting
 * @property {string} name in the HTTP API
 * @property {string} label
 * @property {(item: Item) => string} show
 * @property {string} [hint] for an empty field, which takes the default
 * @property {[value: string, label: string][]} [options] the default first
 * @property {(text: string) => unknown} [read] if the API does not take the text as it is
 * @property {boolean} [optional] emptying it is a change
 */

/** @param {number} ms */
const span = (ms) => (ms > 0 ? exactDuration(ms).replaceAll(' ', '') : '0s');

/**
 * Gives a size with no rounding, so that it reads back the same.
 * @param {number} bytes
 */
function exactSize(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'], power = units.findLastIndex((_, i) => bytes % 1024 ** i === 0);
  return bytes > 0 ? `${bytes / 1024 ** power}${units[power]}` : '0';
}

/** @param {string} text */
function whole(text) {
  if (!/^\d{1,9}$/.test(text)) throw new Error(`“${text}” is not a whole number of up to 9 digits`);
  return Number(text);
}

/** @param {string} text */
function list(text) {
  const items = text.split(',').map((item) => item.trim()).filter(Boolean), spaced = items.find((item) => /\s/.test(item));
  // "10s 30s" would pass for one wait of 40s.
  if (spaced || items.length === 0) throw new Error(`“${spaced ?? text}” is unclear; put a comma between items, and no space inside one`);
  return items;
}

/** @param {boolean} first */
const yesOrNo = (first) => ({
  options: [first, !first].map((value) => /** @type {[string, string]} */ ([String(value), value ? 'Yes' : 'No'])),
  read: (/** @type {string} */ text) => text === 'true',
});

/** @param {string[]} values */
const oneOf = (...values) => ({ options: values.map((value) => /** @type {[string, string]} */ ([value, value])) });

/** @type {Setting<Ferry.Topic>[]} */
export const TOPIC_SETTINGS = [
  { name: 'type', label: 'Type', show: (topic) => topic.type, ...oneOf('mixed', 'normal', 'fifo', 'delay', 'transaction', 'lite', 'priority') },
  { name: 'retention', label: 'Retention, or forever', hint: '72h', show: (topic) => (topic.retention_ms > 0 ? span(topic.retention_ms) : 'forever') },
  { name: 'max_bytes', label: 'Size limit, or 0 for none', hint: '0', show: (topic) => exactSize(topic.max_bytes) },
  { name: 'keep_unacked', label: 'Keep unacked past the retention', show: (topic) => String(topic.keep_unacked), ...yesOrNo(true) },
  { name: 'lite_idle', label: 'Delete a lite topic when idle for', hint: '0s, for the retention', show: (topic) => span(topic.lite_idle_ms) },
  { name: 'queues', label: 'Queues for classic clients', hint: '16', show: (topic) => String(topic.queues), read: whole },
];

/**
 * Where a new topic goes, which cannot be changed afterwards.
 * @param {number[]} shards
 * @returns {Setting<Ferry.Topic>[]}
 */
export const placeSettings = (shards) => [
  { name: 'shards', label: 'Spread over this many shards', hint: `1, and at most ${shards.length}`, show: () => '', read: whole },
  { name: 'shard', label: 'Or put it on', show: () => '', read: whole,
    options: [['', 'The least full shard'], ...shards.map((id) => /** @type {[string, string]} */ ([String(id), `Shard ${id}`]))] },
];

/** @type {Setting<Ferry.Group>[]} */
export const GROUP_SETTINGS = [
  { name: 'topics', label: 'Add topics, with commas between', show: () => '', read: list },
  { name: 'start', label: 'Start a new topic at', show: (group) => group.start, ...oneOf('earliest', 'latest') },
  { name: 'max_attempts', label: 'Attempts', hint: '17', show: (group) => String(group.max_attempts), read: whole },
  { name: 'backoff', label: 'Back-off, with commas between', hint: '1s, 5s, 10s and so on', show: (group) => group.backoff_ms.map(span).join(', '), read: list },
  { name: 'max_hold', label: 'Longest hold', hint: '3h', show: (group) => (group.max_hold_ms > 0 ? span(group.max_hold_ms) : '') },
  { name: 'fifo', label: 'FIFO', show: (group) => String(group.fifo), ...yesOrNo(false) },
  { name: 'order_batch', label: 'Order batch', hint: '0, for each client to choose', show: (group) => String(group.order_batch), read: whole },
  { name: 'broadcast', label: 'Broadcast', show: (group) => String(group.broadcast), ...yesOrNo(false) },
  { name: 'broadcast_timeout', label: 'Keep a silent broadcast client for', hint: '5m', show: (group) => (group.broadcast ? span(group.broadcast_timeout_ms) : '') },
  { name: 'lite_parent', label: 'Lite parent', show: (group) => group.lite_parent, optional: true },
  { name: 'exclusive', label: 'One consumer for a lite topic', show: (group) => String(group.exclusive), ...yesOrNo(false) },
  { name: 'lite_quota', label: 'Lite topics for a consumer', hint: '2000', show: (group) => String(group.lite_quota), read: whole },
];

/**
 * @template Item
 * @param {Setting<Item>[]} settings
 * @param {Item} [item] none for a new one
 */
export function settingsForm(settings, item) {
  const before = settings.map(({ show, options }) => (item ? show(item) : options?.[0][0] ?? ''));
  return {
    fields: h('div.settings', {}, settings.map(({ name, label, hint, options }, i) =>
      (options ? choice(label, { name, value: before[i] }, options) : field(label, { ...TYPED, name, value: before[i], placeholder: hint })))),
    /**
     * Returns only what the user has changed, so that a colleague's change to another setting stays.
     * @param {Record<string, string>} typed
     */
    changes: (typed) => Object.fromEntries(settings.flatMap(({ name, label, read = String, optional }, i) => {
      const text = typed[name].trim();
      if (text === before[i]) return [];
      try {
        if (!text && !optional) throw new Error(`it is empty; give a value, or put back ${before[i]}`);
        return [[name, read(text)]];
      } catch (error) {
        throw new Error(`${label}: ${/** @type {Error} */ (error).message}`, { cause: error });
      }
    })),
  };
}
