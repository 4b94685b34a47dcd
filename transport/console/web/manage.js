// Creating, changing and deleting topics and groups, and moving a group in a topic. Each is a button that asks first.
import { call, instant, now } from './api.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { count, moment, plural, size } from './format.js';
import { TYPED, button, choice, code, field } from './parts.js';
import { go, href } from './route.js';
import { sendButton } from './sending.js';
import { GROUP_SETTINGS, TOPIC_SETTINGS, placeSettings, settingsForm } from './settings.js';
import { isSplit, shardIds } from './sharding.js';
import { readTime, timeField } from './times.js';

/**
 * @import { Child } from './dom.js'
 * @import { Setting } from './settings.js'
 * @typedef {'topic' | 'group'} Kind
 */

/** @param {Child[]} buttons */
const toolbar = (...buttons) => h('div.actions.page-tools', {}, buttons);

/**
 * @template Item
 * @param {Kind} kind
 * @param {() => Setting<Item>[]} settings
 */
const createButton = (kind, settings) => button(`New ${kind}`, () => {
  const form = settingsForm(settings());
  ask({
    title: `New ${kind}`, verb: 'Create',
    text: [field('Name', { ...TYPED, name: 'name', required: true }), form.fields, h('p.muted', {}, 'An empty setting takes its default.')],
  }, async ({ fields, closed }) => {
    const { name } = await call(`create-${kind}`, { name: fields.name.trim(), ...form.changes(fields) });
    if (!closed.aborted) go(href(`${kind}s`, name));
    return `Created ${name}.`;
  });
});

/**
 * @template {{ name: string }} Item
 * @param {Kind} kind
 * @param {Setting<Item>[]} settings
 * @param {Item} item
 * @param {string} warning
 */
const changeButton = (kind, settings, item, warning) => button('Change settings', () => {
  const form = settingsForm(settings, item);
  ask({ title: `Change ${item.name}`, verb: 'Save', text: [form.fields, h('p.muted', {}, warning)] }, async ({ fields }) => {
    const changes = form.changes(fields);
    if (Object.keys(changes).length === 0) return 'Nothing was changed.';
    await call(`update-${kind}`, { [kind]: item.name, ...changes });
    return `Saved ${item.name}.`;
  });
});

/**
 * @param {Kind} kind
 * @param {string} name
 * @param {(signal: AbortSignal) => Promise<(string | false | undefined)[]>} losses asks anew, since the page may be old
 */
const deleteButton = (kind, name, losses) => button(`Delete ${kind}`, () => ask({
  title: `Delete this ${kind}?`, verb: 'Delete', final: true,
  effect: async ({ closed }) => [h('p', {}, code(name), ' goes for good, and with it:'), h('ul', {}, (await losses(closed)).map((loss) => loss && h('li', {}, loss)))],
  text: field(`Type the ${kind}'s name`, { ...TYPED, name: 'name', required: true }),
}, async ({ fields, closed }) => {
  if (fields.name.trim() !== name) throw new Error(`that is not its name; type ${name}`);
  await call(`delete-${kind}`, { [kind]: name });
  if (!closed.aborted) go(href(`${kind}s`));
  return `Deleted ${name}.`;
}));

/** @param {Ferry.Topic} topic */
const topicLosses = ({ messages, bytes, timers_pending: timers, schedules, lite_topics: lite, readers = [], partly_hidden: hidden }) => [
  `${plural(messages, 'message')}, of ${size(bytes)}`,
  timers > 0 && plural(timers, 'pending timer'),
  schedules > 0 && plural(schedules, 'schedule'),
  lite > 0 && plural(lite, 'lite topic'),
  readers.length > 0 && `the places of ${plural(readers.length, 'group')}, with a backlog of ${count(readers.reduce((sum, { backlog }) => sum + backlog, 0))}`,
  hidden && 'the places of groups that your grants hide',
  'its settings, and any undecided transactions. Dead letters that came from it stay, and cannot be redriven without it.',
];

/** @param {Ferry.GroupDetail} group */
const groupLosses = ({ topics, backlog, dead_letters: letters, partly_hidden: hidden }) => [
  `its place in ${plural(topics.length, 'topic')}, with a backlog of ${count(backlog)}`,
  letters > 0 && plural(letters, 'dead letter'),
  hidden && 'any places and dead letters that your grants hide',
  'its settings. A consumer that still runs may make the group again, with the defaults.',
];

export const topicListTools = () => toolbar(createButton('topic', () => [...TOPIC_SETTINGS, ...isSplit() ? placeSettings(shardIds()) : []]));

export const groupListTools = () => toolbar(createButton('group', () => GROUP_SETTINGS));

/** @param {Ferry.Topic} topic */
export function topicTools(topic) {
  const { name } = topic, queue = name.startsWith('%DLQ%');
  const settings = TOPIC_SETTINGS.filter((setting) => !queue || !['type', 'lite_idle'].includes(setting.name));
  return toolbar(!queue && sendButton(topic),
    changeButton('topic', settings, topic, 'A shorter retention or a lower size limit deletes the messages beyond it.'),
    deleteButton('topic', name, (signal) => call('get-topic', { topic: name }, { signal }).then(topicLosses)));
}

/** @param {Ferry.GroupDetail} group */
export const groupTools = (group) => toolbar(
  changeButton('group', GROUP_SETTINGS, group, 'Only what you change is saved.'),
  deleteButton('group', group.name, (signal) => call('get-group', { group: group.name }, { signal }).then(groupLosses)));

/** What a reset does, by where it goes. */
const RESETS = {
  earliest: 'gets every message that the topic still holds, acked or not.',
  latest: 'skips its whole backlog, and gets only what is sent from now on.',
  time: 'gets every message that became visible from that time on, acked or not, and skips all before.',
};

/**
 * @param {string} group
 * @param {string} topic
 * @param {AbortSignal} signal
 */
async function placeNow(group, topic, signal) {
  const { topics } = await call('get-group', { group }, { signal }), place = topics.find((progress) => progress.topic === topic);
  return h('p', {}, code(group), place ? [` has a backlog of ${count(place.backlog)} in `, code(topic), `, with ${count(place.in_flight)} in flight.`] : [' no longer reads ', code(topic), '.']);
}

/**
 * @param {Ferry.GroupDetail} group
 * @param {string} topic
 */
const resetButton = ({ name: group, broadcast }, topic) => button('Reset', () => ask({
  title: 'Reset this group?', verb: 'Reset', final: true,
  effect: ({ closed }) => placeNow(group, topic, closed),
  text: ({ to = '' }) => [
    h('div.fields', {},
      choice('Reset to', { name: 'to', required: true }, [['', 'Choose…'], ['earliest', 'The earliest message'], ['latest', 'The latest'], ['time', 'A time']]),
      to === 'time' && timeField('Time', 'at')),
    to && h('p', {}, broadcast ? 'Each of its clients ' : 'It ', RESETS[/** @type {keyof RESETS} */ (to)], ' Its leases there end, so running consumers may see duplicates.'),
  ],
}, async ({ fields }) => {
  const at = readTime(fields, 'at');
  if (fields.to === 'time' && at === undefined) throw new Error('give the time');
  // A typo in the date must not skip the backlog.
  if (at !== undefined && at > now()) throw new Error(`${moment(at)} is in the future; to skip the whole backlog, choose the latest`);
  const { backlog } = await call('reset-group', { group, topic, to: instant(at) ?? fields.to });
  return `Reset ${group} in ${topic}. Its backlog there is now ${count(backlog)}.`;
}));

/**
 * @param {string} group
 * @param {string} topic
 */
const forgetButton = (group, topic) => button('Forget', () => ask({
  title: 'Forget this topic?', verb: 'Forget', final: true,
  effect: ({ closed }) => placeNow(group, topic, closed),
  text: h('p', {}, 'The group gives up that backlog and its place, and no longer keeps the topic\'s messages past their retention. If it polls the topic again, it starts anew.'),
}, async () => {
  await call('forget', { group, topic });
  return `${group} no longer reads ${topic}.`;
}));

/**
 * The actions on one of a group's topics, as a table's column.
 * @param {Ferry.GroupDetail} group
 * @returns {[string, (progress: { topic: string }) => Child, 'tools']}
 */
export const placeColumn = (group) => ['Actions', ({ topic }) => h('div.actions', {}, resetButton(group, topic), forgetButton(group.name, topic)), 'tools'];
