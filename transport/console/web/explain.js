// Why a message has not been consumed yet, in words, and what can be done about it.
import { cancelButton, decisionButtons, pauseButton, redriveButton, rescheduleButton, skipButton } from './actions.js';
import { now } from './api.js';
import { SECOND, duration, moment, plural, relative, word } from './format.js';
import { code, link, messageLink } from './parts.js';

/**
 * @import { Standing, Story } from './copies.js'
 * @import { Child } from './dom.js'
 * @import { Tone } from './parts.js'
 * @typedef {{ tone: Tone, state: string, why: Child, remedies?: Child }} Explanation
 */

const DEAD_LETTERS = '%DLQ%';
const UNFINISHED = ['READY', 'IN_FLIGHT', 'BACKOFF', 'BLOCKED', 'UNSUBSCRIBED', 'AWAITING_FILTER', 'NOT_LITE'].map((state) => `GROUP_STATE_${state}`);

/** @param {number} ms */
const at = (ms) => `${moment(ms)} (${relative(ms)})`;

/**
 * Explains where a message stands in its topic.
 * @param {Story} story
 * @param {Ferry.Topic | undefined} topic
 * @returns {Explanation}
 */
export function explainMessage({ principal, standings }, topic) {
  const { delivery, handle } = principal, { id: messageId, dueMs = 0 } = delivery.message;
  if (principal.state === 'MESSAGE_STATE_HALF') {
    return {
      tone: 'warn', state: 'Undecided.', why: 'No group sees it until its transaction is committed, and its producer has not done that.',
      remedies: decisionButtons({ transactionId: handle, messageId, topic: delivery.topic }),
    };
  }
  if (principal.state === 'MESSAGE_STATE_SCHEDULED') {
    const timer = { messageId, handle, dueMs }, remedies = [rescheduleButton(delivery.topic, timer), cancelButton(delivery.topic, timer)];
    if (topic?.timersPaused) {
      const cause = topic.timersHeld ? 'are held since a restore or a recovery, and it may have fired or been cancelled in the history that was lost' : 'are paused';
      const why = [`It is due at ${at(dueMs)}, but the timers of `, link('timers', topic.name), ` ${cause}. It waits until they are resumed.`];
      return { tone: 'warn', state: 'Paused.', why, remedies: [pauseButton(topic), remedies] };
    }
    return dueMs > now() - SECOND
      ? { tone: 'info', state: 'Scheduled.', why: `It is not late: no group sees it until its timer fires, at ${at(dueMs)}.`, remedies }
      : { tone: 'warn', state: 'Overdue.', why: `It was due at ${at(dueMs)}, and waits behind other timers that are due.`, remedies };
  }
  if (delivery.origin) {
    const group = delivery.topic.slice(DEAD_LETTERS.length);
    const why = [link('dead-letters', group), delivery.origin.clientId && [' (', code(delivery.origin.clientId), ')'],
      ` gave up on it after ${plural(delivery.origin.attempts, 'attempt')}. It came from `, link('topics', delivery.origin.topic), '.'];
    return { tone: 'bad', state: 'Dead letter.', why, remedies: redriveButton(group, { id: messageId, offset: principal.topicOffset }) };
  }
  // A due time before the send is the sender's choice, and does not count as lateness.
  const late = delivery.visibleMs - Math.max(dueMs, delivery.storedMs);
  return {
    ...headline(standings),
    why: [`It became visible at ${at(delivery.visibleMs)}`, dueMs > 0 && late >= SECOND && `, ${duration(late)} after it was due`, '.',
      standings.length === 0 && ' No group that you can see reads this topic.'],
  };
}

/**
 * @param {Standing[]} standings
 * @returns {{ tone: Tone, state: string }}
 */
function headline(standings) {
  /** @param {(state: string) => boolean} has A broadcast group counts once, if any of its clients has the state. */
  const groups = (has) => new Set(standings.filter(({ fate }) => has(fate.state)).map(({ fate }) => fate.group)).size;
  const all = plural(groups(() => true), 'group');
  const waiting = groups((state) => UNFINISHED.includes(state)), dead = groups((state) => state === 'GROUP_STATE_DEAD_LETTERED');
  if (waiting > 0) return { tone: 'warn', state: `Unfinished in ${waiting} of ${all}.` };
  return dead > 0 ? { tone: 'bad', state: `Dead-lettered in ${dead} of ${all}.` } : { tone: 'plain', state: 'In its topic.' };
}

/**
 * Explains where a message stands in one group.
 * @param {Standing} standing
 * @param {Ferry.Group | undefined} group
 * @returns {Explanation}
 */
export function explainFate({ fate, copy }, group) {
  const { message, topic } = copy.delivery, until = at(fate.nextVisibleMs ?? 0), remedies = skipButton(copy, fate);
  const redriven = copy.redrivenTo && 'It was redriven. ';
  switch (fate.state) {
    case 'GROUP_STATE_READY':
      return { tone: 'info', state: 'ready', remedies, why: [redriven, fate.attempt > 0 && 'Its last attempt ended with no ack. ', fate.clientId ? 'It waits for this client to poll.' : whyNotPolled(topic, group)] };
    case 'GROUP_STATE_IN_FLIGHT':
      if (fate.nextVisibleMs === undefined) {
        return {
          tone: 'warn', state: 'pulled', remedies,
          why: [redriven, 'A classic consumer has pulled it from ', code(fate.holder), ' and has not committed past it.'],
        };
      }
      return {
        tone: 'warn', state: 'leased', remedies,
        why: [redriven, fate.holder ? code(fate.holder) : 'A consumer', ' has it and has not acked. ',
          `${fate.clientId ? 'It does not get it again' : 'Nobody else gets it'} until the lease ends, at ${until}.`],
      };
    case 'GROUP_STATE_BACKOFF':
      return { tone: 'warn', state: 'backing off', remedies, why: [redriven, `A consumer failed it or put it off. It is handed out again at ${until}.`] };
    case 'GROUP_STATE_BLOCKED':
      return {
        tone: 'warn', state: 'blocked', remedies,
        why: [redriven, 'It must wait for ', messageLink(fate.blockedBy, topic), ', which is ahead of it in ', lineOf(message), '.'],
      };
    case 'GROUP_STATE_UNSUBSCRIBED':
      return { tone: 'warn', state: 'unsubscribed', remedies, why: [redriven, 'No consumer of the group subscribes to the lite topic ', code(message.liteTopic), '.'] };
    case 'GROUP_STATE_AWAITING_FILTER':
      return {
        tone: 'warn', state: 'awaiting its filter', remedies,
        why: [redriven, 'Only another of the group\'s ', link('groups', fate.group, 'filters'), ' matches it, so it waits for a consumer that polls with that one.'],
      };
    case 'GROUP_STATE_NOT_LITE':
      return {
        tone: 'warn', state: 'not lite',
        why: ['It is in no lite topic, and the group reads only those. It comes if the group is unbound, with ', code(`ferry group update ${fate.group} --lite-parent ''`), '.'],
      };
    case 'GROUP_STATE_ACKED':
      return { tone: 'good', state: 'acked', why: [redriven, 'A consumer has finished with it.'] };
    case 'GROUP_STATE_DEAD_LETTERED':
      return { tone: 'bad', state: 'dead-lettered', why: [redriven, 'It ran out of attempts or was skipped, and went to the ', link('dead-letters', fate.group, 'dead letters'), '.'] };
    case 'GROUP_STATE_FILTERED':
      return { tone: 'plain', state: 'filtered', why: fate.clientId ? 'This client\'s filter did not match it.' : 'None of the group\'s filters matched it, so the group will not get it.' };
    case 'GROUP_STATE_SKIPPED':
      return { tone: 'plain', state: 'passed over', why: `${fate.clientId ? 'This client connected' : 'The group started'} after it, or was reset past it.` };
    case 'GROUP_STATE_NO_CLIENT':
      return { tone: 'plain', state: 'no client', why: 'No client of this broadcast group reads the topic now, and a new one starts past it.' };
    default:
      return { tone: 'plain', state: word(fate.state, 'GROUP_STATE_'), why: 'This node is too old to explain that state. Upgrade it.' };
  }
}

/** @param {Ferry.Message} message */
function lineOf({ liteTopic, messageGroup }) {
  if (liteTopic) return ['the lite topic ', code(liteTopic)];
  return messageGroup ? ['the message group ', code(messageGroup)] : 'a queue that the group reads in order';
}

/**
 * @param {string} topic
 * @param {Ferry.Group | undefined} group
 */
function whyNotPolled(topic, group) {
  const backlog = group?.topics.find((progress) => progress.topic === topic)?.backlog;
  if (!group || backlog === undefined) return 'It waits for a consumer to poll.';
  if (group.clientIds.length === 0) return 'It waits for a poll, and the group has no consumer connected.';
  return `It waits for a poll. The group has ${plural(group.clientIds.length, 'consumer')} for a backlog of ${plural(backlog, 'message')} in this topic.`;
}
