// The changes to messages and timers. Each is a button that asks first.
import { call, instant, now } from './api.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { DAY, HOUR, MINUTE, SECOND, moment, relative } from './format.js';
import { button, code, field, select } from './parts.js';
import { exactMoment, readTime, timeField } from './times.js';

/**
 * @typedef {{ message_id: string, handle: string, due: Ferry.Time }} Pending
 */

/**
 * @param {string} topic
 * @param {Pending} timer
 */
export const cancelButton = (topic, { message_id: messageId, handle, due }) => button('Cancel', () => ask({
  title: 'Cancel this timer?', verb: 'Cancel the timer', final: true,
  text: h('p', {}, 'Message ', code(messageId), `, due ${relative(Date.parse(due))}, will never enter `, code(topic), '. This cannot be undone.'),
}, async () => {
  const { repeat } = await call('cancel-timer', { topic, handle });
  return repeat ? `The timer of ${messageId} had already been cancelled.` : `Cancelled the timer of ${messageId}.`;
}));

/**
 * @param {string} topic
 * @param {Pending} timer
 */
export const rescheduleButton = (topic, { message_id: messageId, handle, due }) => button('Reschedule', () => ask({
  title: 'Reschedule this timer', verb: 'Reschedule',
  text: [
    h('p', {}, 'Message ', code(messageId), ` is due at ${exactMoment(Date.parse(due))}. Give a delay from now, or a time. A delay of 0 fires it at once.`),
    h('div.fields', {},
      field('Delay', { name: 'delay', type: 'number', min: 0, max: 1e9, step: 'any' }),
      select({ name: 'unit', 'aria-label': 'Unit', value: MINUTE }, [[SECOND, 'seconds'], [MINUTE, 'minutes'], [HOUR, 'hours'], [DAY, 'days']]),
      timeField('Or at', 'at')),
  ],
}, async ({ fields }) => {
  const { delay, unit, at } = fields;
  if (Boolean(delay) === Boolean(at)) throw new Error('give either a delay or a time');
  const atMs = readTime(fields, 'at');
  // A typo in the date must not deliver the message at once.
  if (atMs !== undefined && atMs < now()) throw new Error(`${moment(atMs)} has passed; to fire the timer now, give a delay of 0`);
  const moved = await call('reschedule-timer', { topic, handle, at: instant(atMs), delay: delay ? `${Math.ceil(Number(delay) * Number(unit))}ms` : undefined });
  return `${messageId} is now due at ${exactMoment(Date.parse(moved.due))}.`;
}));

/** @param {Ferry.Topic} topic */
export const pauseButton = ({ name, timers_paused: timersPaused }) => button(timersPaused ? 'Resume firing' : 'Pause firing', () => ask(timersPaused ? {
  title: 'Resume firing?', verb: 'Resume', final: true,
  text: h('p', {}, 'Every overdue timer of ', code(name), ' fires at once, and can then no longer be cancelled.'),
} : {
  title: 'Pause firing?', verb: 'Pause',
  text: h('p', {}, 'No timer or schedule of ', code(name), ' fires until you resume. Sends, cancels and consumers go on.'),
}, async () => {
  if ((await call('get-topic', { topic: name })).timers_paused !== timersPaused) return `The timers of ${name} were already ${timersPaused ? 'firing' : 'paused'}.`;
  await call(timersPaused ? 'resume-timers' : 'pause-timers', { topic: name });
  return `${timersPaused ? 'Resumed' : 'Paused'} the timers of ${name}.`;
}));

/**
 * Skips a message or, if it is blocked, the one that it waits for.
 * @param {Ferry.Found} message
 * @param {Ferry.Fate} fate
 */
export function skipButton(message, fate) {
  const { topic, group, client_id: clientId } = fate, blocked = fate.state === 'blocked';
  const [id, keys, offset] = blocked ? [fate.blocked_by, fate.blocked_by_keys ?? [], fate.blocked_by_offset] : [message.message_id, message.keys, fate.topic_offset];
  const named = keys.length > 0 && [`, with the ${keys.length > 1 ? 'keys' : 'key'} `, keys.map((key) => [code(key), ', '])];
  return id && button(blocked ? 'Skip the blocker' : 'Skip', () => ask({
    title: blocked ? 'Skip the message ahead?' : 'Skip this message?', verb: 'Skip', final: true,
    text: h('p', {}, 'Message ', code(id), named || ' ', 'goes to the dead letters of ', code(group), clientId && [' for ', code(clientId), ' alone'],
      ', and any that wait behind it go ahead of it.', blocked && [' Message ', code(message.message_id), ' is not skipped, and keeps its place in line.']),
  }, async () => {
    const { repeat } = await call('skip-message', { topic, group, client_id: clientId, topic_offset: offset, shard: message.shard, message_id: id });
    return repeat ? `${group} had already dead-lettered ${id}, so nothing changed.` : `Moved ${id} to the dead letters of ${group}.`;
  }));
}

/** @param {{ transaction_id: string, message_id: string, topic: string }} transaction */
export const decisionButtons = ({ transaction_id: id, message_id: messageId, topic }) => [true, false].map((commit) => {
  const verb = commit ? 'Commit' : 'Roll back';
  return button(verb, () => ask({
    title: `${verb} this transaction?`, verb, final: true,
    text: h('p', {}, 'Message ', code(messageId), commit ? ' enters ' : ' will never enter ', code(topic), ', whatever its producer decides later.'),
  }, async () => {
    const { repeat } = await call(commit ? 'commit' : 'rollback', { id, topic });
    if (repeat) return `${messageId} had already been ${commit ? 'committed' : 'rolled back'}.`;
    return `${commit ? 'Committed' : 'Rolled back'} ${messageId}.`;
  }));
});
