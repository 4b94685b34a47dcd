// What has happened to a message in each group: the attempts that failed, and how it ended.
import { h } from './dom.js';
import { plural, word } from './format.js';
import { badge, code, when } from './parts.js';

/** @import { Tone } from './parts.js' */

/** A long history omits the events after so many. */
const BEFORE_GAP = 4;
/** With more histories than this, as a broadcast group can have, each starts folded. */
const MOST_OPEN = 3;

/** @type {Record<string, [tone: Tone, label: string, text: string] | undefined>} */
const EVENTS = {
  timed_out: ['warn', 'timed out', 'The lease ran out with no answer.'],
  nacked: ['warn', 'failed', 'The consumer reported a failure.'],
  released: ['warn', 'released', 'The consumer shortened its lease, and did not ack.'],
  suspended: ['plain', 'given back', 'That spent no attempt.'],
  consumer_left: ['warn', 'consumer left', 'It went away while it had the message.'],
  sent_back: ['warn', 'sent back', 'A classic consumer failed it.'],
  rejected: ['bad', 'rejected', 'The consumer gave up on it.'],
  skipped: ['bad', 'skipped', 'An operator skipped it.'],
  acked: ['good', 'acked', ''],
  dead_lettered: ['bad', 'dead-lettered', ''],
  redriven: ['info', 'redriven', 'Its attempts start again from 1.'],
  purged: ['plain', 'deleted', 'Its dead letter was purged.'],
  expired: ['plain', 'expired', 'Retention deleted its dead letter.'],
};

/** @param {Ferry.Event} event */
function eventItem({ event, at, attempt, consumer }) {
  const [tone, label, text] = EVENTS[event] ?? ['plain', word(event), ''];
  return h('li', {}, when(at), h('span', {}, badge(tone, label)),
    h('span', {}, attempt > 0 && [`Attempt ${attempt}`, consumer && [', by ', code(consumer)], '. '], text));
}

/** @param {Ferry.Fate} fate */
function eventItems({ history, history_omitted: omitted }) {
  const items = history.map(eventItem);
  return omitted ? items.toSpliced(BEFORE_GAP, 0, h('li.muted', {}, `Not kept: ${plural(omitted, 'event')}.`)) : items;
}

/**
 * @param {Ferry.Fate[]} fates
 * @param {(fate: Ferry.Fate) => import('./dom.js').Child} nameOf
 */
export function histories(fates, nameOf) {
  const told = fates.filter(({ history }) => history.length > 0);
  return told.map((fate) => h('details.history', { open: told.length <= MOST_OPEN },
    h('summary', {}, 'History in ', nameOf(fate)), h('ol', {}, eventItems(fate))));
}
