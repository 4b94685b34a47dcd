// Why a message has not been consumed yet, in words, and what can be done about it.
import { cancelButton, decisionButtons, pauseButton, rescheduleButton, skipButton } from './actions.js';
import { whyNoConsumer } from './consumers.js';
import { now } from './api.js';
import { SECOND, duration, moment, plural, relative, word } from './format.js';
import { redriveButton } from './letters.js';
import { code, link, messageLink } from './parts.js';

/**
 * @import { Child } from './dom.js'
 * @import { Tone } from './parts.js'
 * @typedef {{ tone: Tone, state: string, why: Child, remedies?: Child }} Explanation
 */

const DEAD_LETTERS = '%DLQ%';
const UNFINISHED = ['ready', 'in_flight', 'backoff', 'blocked', 'unsubscribed', 'awaiting_filter', 'not_lite'];

/** @type {Record<string, [state: string, what: string] | undefined>} */
const REMOVALS = {
  cancelled_by_handle: ['Cancelled.', 'Its timer was cancelled by its handle'],
  cancelled_by_key: ['Cancelled.', 'Its timer was cancelled by a key'],
  replaced: ['Replaced.', 'A later message replaced its timer'],
  rolled_back: ['Rolled back.', 'Its transaction was rolled back'],
  purged: ['Deleted.', 'Its dead letter was purged'],
  expired: ['Deleted.', 'Retention deleted its dead letter'],
};

/** @param {Ferry.Time | null} time */
const millis = (time) => (time ? Date.parse(time) : 0);

/** @param {number} ms */
const at = (ms) => `${moment(ms)} (${relative(ms)})`;

/**
 * Explains where a message stands in its topic.
 * @param {Ferry.Found} message
 * @param {Ferry.Topic | undefined} topic
 * @returns {Explanation}
 */
export function explainMessage(message, topic) {
  const dueMs = millis(message.due), visibleMs = millis(message.first_visible_at ?? message.visible_at);
  if (message.removal) {
    const [state, what] = REMOVALS[message.removal] ?? ['Removed.', 'It was removed'];
    return { tone: 'plain', state, why: `${what} at ${at(millis(message.removed_at))}. ${message.state === 'deleted' ? 'Its content is gone.' : 'No group gets it.'}` };
  }
  if (message.state === 'half') {
    return {
      tone: 'warn', state: 'Undecided.', why: 'No group sees it until its transaction is committed, and its producer has not done that.',
      remedies: decisionButtons(message),
    };
  }
  if (message.state === 'scheduled') {
    const timer = { ...message, due: message.due ?? '' }, remedies = [rescheduleButton(message.topic, timer), cancelButton(message.topic, timer)];
    if (topic?.timers_paused) {
      const cause = topic.timers_held ? 'are held since a restore or a recovery, and it may have fired or been cancelled in the history that was lost' : 'are paused';
      const why = [`It is due at ${at(dueMs)}, but the timers of `, link('timers', topic.name), ` ${cause}. It waits until they are resumed.`];
      return { tone: 'warn', state: 'Paused.', why, remedies: [pauseButton(topic), remedies] };
    }
    return dueMs > now() - SECOND
      ? { tone: 'info', state: 'Scheduled.', why: `It is not late: no group sees it until its timer fires, at ${at(dueMs)}.`, remedies }
      : { tone: 'warn', state: 'Overdue.', why: `It was due at ${at(dueMs)}, and waits behind other timers that are due.`, remedies };
  }
  if (message.origin_topic) {
    const group = message.topic.slice(DEAD_LETTERS.length);
    const fate = message.groups.find((other) => other.group === group && other.dead_letter_offset === message.offset);
    const why = [link('dead-letters', group), fate?.client_id && [' (', code(fate.client_id), ')'],
      ` gave up on it${fate?.attempt ? ` after ${plural(fate.attempt, 'attempt')}` : ''}. It came from `, link('topics', message.origin_topic), '.'];
    return { tone: 'bad', state: 'Dead letter.', why };
  }
  // A due time before the send is the sender's choice, and does not count as lateness.
  const late = visibleMs - Math.max(dueMs, millis(message.sent_at ?? message.stored_at));
  return {
    ...headline(message.groups.filter((fate) => fate.topic === message.topic)),
    why: [`It became visible at ${at(visibleMs)}`, dueMs > 0 && late >= SECOND && `, ${duration(late)} after it was due`, '.',
      message.partly_hidden ? ' Some groups that read it are hidden by your grants.' : message.groups.length === 0 && ' No group reads this topic.'],
  };
}

/**
 * @param {Ferry.Fate[]} fates
 * @returns {{ tone: Tone, state: string }}
 */
function headline(fates) {
  /** @param {(state: string) => boolean} has A broadcast group counts once, if any of its clients has the state. */
  const groups = (has) => new Set(fates.filter(({ state }) => has(state)).map(({ group }) => group)).size;
  const all = plural(groups(() => true), 'group');
  const waiting = groups((state) => UNFINISHED.includes(state)), dead = groups((state) => state === 'dead_lettered');
  if (waiting > 0) return { tone: 'warn', state: `Unfinished in ${waiting} of ${all}.` };
  return dead > 0 ? { tone: 'bad', state: `Dead-lettered in ${dead} of ${all}.` } : { tone: 'plain', state: 'In its topic.' };
}

/**
 * Explains where a message stands in one group.
 * @param {Ferry.Found} message
 * @param {Ferry.Fate} fate
 * @param {Ferry.GroupDetail | undefined} group
 * @returns {Explanation}
 */
export function explainFate(message, fate, group) {
  const { topic } = fate, until = at(millis(fate.next_visible)), remedies = skipButton(message, fate);
  const redriven = fate.history.some(({ event }) => event === 'redriven') && 'It was redriven. ';
  switch (fate.state) {
    case 'ready':
      return { tone: 'info', state: 'ready', remedies, why: [redriven, fate.attempt > 0 && 'Its last attempt ended with no ack. ', fate.client_id ? 'It waits for this client to poll.' : whyNotPolled(topic, group)] };
    case 'in_flight':
      if (!fate.next_visible) {
        return {
          tone: 'warn', state: 'pulled', remedies,
          why: [redriven, 'A classic consumer has pulled it from ', code(fate.holder), ' and has not committed past it.'],
        };
      }
      return {
        tone: 'warn', state: 'leased', remedies,
        why: [redriven, fate.holder ? code(fate.holder) : 'A consumer', ' has it and has not acked. ',
          `${fate.client_id ? 'It does not get it again' : 'Nobody else gets it'} until the lease ends, at ${until}.`],
      };
    case 'backoff':
      return { tone: 'warn', state: 'backing off', remedies, why: [redriven, `A consumer failed it or put it off. It is handed out again at ${until}.`] };
    case 'blocked':
      return {
        tone: 'warn', state: 'blocked', remedies,
        why: [redriven, 'It must wait for ', messageLink(fate.blocked_by, topic), ', which is ahead of it in ', lineOf(message), '.'],
      };
    case 'unsubscribed':
      return { tone: 'warn', state: 'unsubscribed', remedies, why: [redriven, 'No consumer of the group subscribes to the lite topic ', code(message.lite_topic ?? ''), '.'] };
    case 'awaiting_filter':
      return {
        tone: 'warn', state: 'awaiting its filter', remedies,
        why: [redriven, 'Only another of the group\'s ', link('groups', fate.group, 'filters'), ' matches it, so it waits for a consumer that polls with that one.'],
      };
    case 'not_lite':
      return {
        tone: 'warn', state: 'not lite',
        why: ['It is in no lite topic, and the group reads only those. It comes if the group is unbound, with ', code(`ferry group update ${fate.group} --lite-parent ''`), '.'],
      };
    case 'acked':
      return { tone: 'good', state: 'acked', why: [redriven, 'A consumer has finished with it.'] };
    case 'dead_lettered':
      return {
        tone: 'bad', state: 'dead-lettered', why: [redriven, 'It went to the ', link('dead-letters', fate.group, 'dead letters'), '.'],
        remedies: fate.dead_letter_offset !== undefined && redriveButton(fate.group, { id: message.message_id, offset: fate.dead_letter_offset, shard: message.shard, keys: message.keys, from: topic }),
      };
    case 'deleted':
      return { tone: 'plain', state: 'deleted', why: 'It was dead-lettered, and its dead letter has been deleted.' };
    case 'redriven':
      return { tone: 'plain', state: 'redriven', why: 'Its dead letter was redriven, and the redriven copy is no longer stored.' };
    case 'filtered':
      return { tone: 'plain', state: 'filtered', why: fate.client_id ? 'This client\'s filter did not match it.' : 'None of the group\'s filters matched it, so the group will not get it.' };
    case 'skipped':
      return { tone: 'plain', state: 'passed over', why: `${fate.client_id ? 'This client connected' : 'The group started'} after it, or was reset past it.` };
    case 'no_client':
      return { tone: 'plain', state: 'no client', why: 'No client of this broadcast group reads the topic now, and a new one starts past it.' };
    default:
      return { tone: 'plain', state: word(fate.state), why: 'This node is too old to explain that state. Upgrade it.' };
  }
}

/** @param {Ferry.Found} message */
function lineOf({ lite_topic: liteTopic, message_group: messageGroup }) {
  if (liteTopic) return ['the lite topic ', code(liteTopic)];
  return messageGroup ? ['the message group ', code(messageGroup)] : 'a queue that the group reads in order';
}

/**
 * @param {string} topic
 * @param {Ferry.GroupDetail | undefined} group
 */
function whyNotPolled(topic, group) {
  const backlog = group?.topics.find((progress) => progress.topic === topic)?.backlog;
  if (!group || backlog === undefined) return 'It waits for a consumer to poll.';
  if (group.client_ids.length === 0) return `It waits for a poll, and ${whyNoConsumer(group)}.`;
  return `It waits for a poll. The group has ${plural(group.client_ids.length, 'consumer')} for a backlog of ${plural(backlog, 'message')} in this topic.`;
}
