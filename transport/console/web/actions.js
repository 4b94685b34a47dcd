// Every change that the console can make. Each is a button that asks first.
import { Refusal, call, now } from './api.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { DAY, HOUR, MINUTE, SECOND, count, moment, plural, relative } from './format.js';
import { button, code, field, select } from './parts.js';

/**
 * @import { Consent } from './dialog.js'
 * @typedef {{ id: string, offset?: number }} Letter Several can share an id, so its offset in the queue names it.
 * @typedef {{ messageId: string, handle: string, dueMs: number }} Pending
 */

/**
 * @param {string} topic
 * @param {Pending} timer
 */
export const cancelButton = (topic, { messageId, handle, dueMs }) => button('Cancel', () => ask({
  title: 'Cancel this timer?', verb: 'Cancel the timer', final: true,
  text: h('p', {}, 'Message ', code(messageId), `, due ${relative(dueMs)}, will never enter `, code(topic), '. This cannot be undone.'),
}, async () => {
  const { results: [{ fault }] } = await call('CancelTimers', { topic, handles: [handle] });
  if (fault?.message) throw new Refusal(fault);
  return `Cancelled the timer of ${messageId}.`;
}));

/**
 * @param {string} topic
 * @param {Pending} timer
 */
export const rescheduleButton = (topic, { messageId, handle, dueMs }) => button('Reschedule', () => ask({
  title: 'Reschedule this timer', verb: 'Reschedule',
  text: [
    h('p', {}, 'Message ', code(messageId), ` is due at ${moment(dueMs)}. Give a delay from now, or a time. A delay of 0 fires it at once.`),
    h('div.fields', {},
      field('Delay', { name: 'delay', type: 'number', min: 0, max: 1e9, step: 'any' }),
      select({ name: 'unit', 'aria-label': 'Unit', value: MINUTE }, [[SECOND, 'seconds'], [MINUTE, 'minutes'], [HOUR, 'hours'], [DAY, 'days']]),
      field('Or at', { name: 'at', type: 'datetime-local', step: 1, max: '9999-12-31T23:59' })),
  ],
}, async ({ fields: { delay, unit, at } }) => {
  if (Boolean(delay) === Boolean(at)) throw new Error('give either a delay or a time');
  const due = delay ? { delayMs: Math.ceil(Number(delay) * Number(unit)) } : { dueMs: new Date(at).getTime() };
  // A typo in the date must not deliver the message at once.
  if (due.dueMs !== undefined && due.dueMs < now()) throw new Error(`${moment(due.dueMs)} has passed; to fire the timer now, give a delay of 0`);
  const moved = await call('RescheduleTimer', { topic, handle, ...due });
  return `${messageId} is now due at ${moment(moved.dueMs)}.`;
}));

/** @param {Ferry.Topic} topic */
export const pauseButton = ({ name, timersPaused }) => button(timersPaused ? 'Resume firing' : 'Pause firing', () => ask(timersPaused ? {
  title: 'Resume firing?', verb: 'Resume', final: true,
  text: h('p', {}, 'Every overdue timer of ', code(name), ' fires at once, and can then no longer be cancelled.'),
} : {
  title: 'Pause firing?', verb: 'Pause',
  text: h('p', {}, 'No timer of ', code(name), ' fires until you resume. Sends, cancels and consumers go on.'),
}, async () => {
  await call('PauseTimers', { topic: name, paused: !timersPaused });
  return `${timersPaused ? 'Resumed' : 'Paused'} the timers of ${name}.`;
}));

/**
 * Goes through a dead-letter queue page by page, until its end or until the dialog is closed.
 * @param {'RedriveDeadLetters' | 'PurgeDeadLetters'} name
 * @param {string} group
 * @param {Letter | undefined} letter
 * @param {Consent} consent
 */
async function takeLetters(name, group, letter, { closed, report }) {
  const verb = name === 'PurgeDeadLetters' ? 'Deleted' : 'Redrove';
  let page = '', taken = 0, stranded = 0;
  do {
    const outcome = await call(name, { group, page, messageIds: letter ? [letter.id] : [], offset: letter?.offset });
    [page, taken, stranded] = [outcome.nextPage, taken + outcome.taken.length, stranded + outcome.stranded.length];
    report(`${verb} ${count(taken)} so far. Closing this stops it.`);
  } while (page && !closed.aborted);
  const done = `${verb} ${plural(taken, 'dead letter')}`;
  if (stranded > 0) throw new Error(`${done}, and left ${count(stranded)} in the queue: the topic or the broadcast client is gone, or the group now reads only its lite topics`);
  return page ? `${done}, and stopped before the end.` : `${done}.`;
}

/**
 * @param {string} group
 * @param {Letter} [letter] the one to take, if not all
 */
export const redriveButton = (group, letter) => button(letter ? 'Redrive' : 'Redrive all', () => ask({
  title: letter ? 'Redrive this dead letter?' : 'Redrive every dead letter?', verb: 'Redrive',
  text: h('p', {}, letter ? ['Message ', code(letter.id)] : 'Each one', ' leaves the queue and is delivered again, from attempt 1, to ', code(group), ' alone. ',
    'In a broadcast group, only the client that failed it gets it.'),
}, (consent) => takeLetters('RedriveDeadLetters', group, letter, consent)));

/**
 * @param {string} group
 * @param {Letter} letter
 */
export const purgeButton = (group, letter) => button('Delete', () => ask({
  title: 'Delete this dead letter?', verb: 'Delete', final: true,
  text: h('p', {}, 'Message ', code(letter.id), ' leaves the dead letters of ', code(group), ', and is not delivered again. This cannot be undone.'),
}, (consent) => takeLetters('PurgeDeadLetters', group, letter, consent)));

/**
 * @param {Ferry.Found} copy
 * @param {Ferry.Fate} fate
 */
export const skipButton = ({ delivery: { topic, message }, topicOffset }, { group, clientId }) => button('Skip', () => ask({
  title: 'Skip this message?', verb: 'Skip', final: true,
  text: h('p', {}, 'Message ', code(message.id), ' goes to the dead letters of ', code(group), clientId && [' for ', code(clientId), ' alone'],
    ', and any that wait behind it go ahead of it.'),
}, async () => {
  await call('SkipMessage', { topic, group, clientId, topicOffset, messageId: message.id });
  return `Moved ${message.id} to the dead letters of ${group}.`;
}));

/** @param {{ transactionId: string, messageId: string, topic: string }} transaction */
export const decisionButtons = ({ transactionId, messageId, topic }) => [true, false].map((commit) => {
  const verb = commit ? 'Commit' : 'Roll back';
  return button(verb, () => ask({
    title: `${verb} this transaction?`, verb, final: true,
    text: h('p', {}, 'Message ', code(messageId), commit ? ' enters ' : ' will never enter ', code(topic), ', whatever its producer decides later.'),
  }, async () => {
    await call('EndTransaction', { transactionId, topic, commit });
    return `${commit ? 'Committed' : 'Rolled back'} ${messageId}.`;
  }));
});
