// Why a message has not been consumed yet, in words, and what can be done about it.
import { cancelButton, decisionButtons, pauseButton, rescheduleButton, skipButton } from './actions.js';
import { whyNoConsumer } from './consumers.js';
import { now } from './api.js';
import { SECOND, duration, moment, plural, relative, word } from './format.js';
import { redriveButton } from './letters.js';
import { code, link, messageLink } from './parts.js';

/**
 * @import { Standing, Story } from './copies.js'
 * @import { Child } from './dom.js'
 * @import { Tone } from './parts.js'
 * @typedef {{ tone: Tone, state: string, why: Child, remedies?: Child }} Explanation
 */

const DEAD_LETTERS = '%DLQ%';
const UNFINISHED = ['ready', 'in_flight', 'backoff', 'blocked', 'unsubscribed', 'awaiting_filter', 'not_lite'];

/** @param {Ferry.Time | null} time */
const millis = (time) => (time ? Date.parse(time) : 0);

/** @param {number} ms */
const at = (ms) => `${moment(ms)} (${relative(ms)})`;

/**
 * Explains where a message stands in its topic.
 * @param {Story} story
 * @param {Ferry.Topic | undefined} topic
 * @returns {Explanation}
 */
export function explainMessage({ principal, standings }, topic) {
  const dueMs = millis(principal.due), visibleMs = millis(principal.visible_at);
  if (principal.state === 'half') {
    return {
      tone: 'warn', state: 'Undecided.', why: 'No group sees it until its transaction is committed, and its producer has not done that.',
      remedies: decisionButtons(principal),
    };
  }
  if (principal.state === 'scheduled') {
    const timer = { ...principal, due: principal.due ?? '' }, remedies = [rescheduleButton(principal.topic, timer), cancelButton(principal.topic, timer)];
    if (topic?.timers_paused) {
      const cause = topic.timers_held ? 'are held since a restore or a recovery, and it may have fired or been cancelled in the history that was lost' : 'are paused';
      const why = [`It is due at ${at(dueMs)}, but the timers of `, link('timers', topic.name), ` ${cause}. It waits until they are resumed.`];
      return { tone: 'warn', state: 'Paused.', why, remedies: [pauseButton(topic), remedies] };
    }
    return dueMs > now() - SECOND
      ? { tone: 'info', state: 'Scheduled.', why: `It is not late: no group sees it until its timer fires, at ${at(dueMs)}.`, remedies }
      : { tone: 'warn', state: 'Overdue.', why: `It was due at ${at(dueMs)}, and waits behind other timers that are due.`, remedies };
  }
  if (principal.origin_topic) {
    const group = principal.topic.slice(DEAD_LETTERS.length);
    const why = [link('dead-letters', group), principal.client_id && [' (', code(principal.client_id), ')'],
      ` gave up on it after ${plural(principal.attempts, 'attempt')}. It came from `, link('topics', principal.origin_topic), '.'];
    return { tone: 'bad', state: 'Dead letter.', why, remedies: redriveButton(group, { id: principal.message_id, offset: Number(principal.topic_offset), keys: principal.keys, from: principal.origin_topic }) };
  }
  // A due time before the send is the sender's choice, and does not count as lateness.
  const late = visibleMs - Math.max(dueMs, millis(principal.stored_at));
  return {
    ...headline(standings),
    why: [`It became visible at ${at(visibleMs)}`, dueMs > 0 && late >= SECOND && `, ${duration(late)} after it was due`, '.',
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
  const waiting = groups((state) => UNFINISHED.includes(state)), dead = groups((state) => state === 'dead_lettered');
  if (waiting > 0) return { tone: 'warn', state: `Unfinished in ${waiting} of ${all}.` };
  return dead > 0 ? { tone: 'bad', state: `Dead-lettered in ${dead} of ${all}.` } : { tone: 'plain', state: 'In its topic.' };
}

/**
 * Explains where a message stands in one group.
 * @param {Standing} standing
 * @param {Ferry.GroupDetail | undefined} group
 * @returns {Explanation}
 */
export function explainFate({ fate, copy }, group) {
  const { topic } = copy, until = at(millis(fate.next_visible)), remedies = skipButton(copy, fate);
  const redriven = copy.redriven_to && 'It was redriven. ';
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
        why: [redriven, 'It must wait for ', messageLink(fate.blocked_by, topic), ', which is ahead of it in ', lineOf(copy), '.'],
      };
    case 'unsubscribed':
      return { tone: 'warn', state: 'unsubscribed', remedies, why: [redriven, 'No consumer of the group subscribes to the lite topic ', code(copy.lite_topic ?? ''), '.'] };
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
      return { tone: 'bad', state: 'dead-lettered', why: [redriven, 'It ran out of attempts or was skipped, and went to the ', link('dead-letters', fate.group, 'dead letters'), '.'] };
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

/** @param {Ferry.Copy} copy */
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
