// A topic's messages by time, read with no group.
import { call, instant } from '../api.js';
import { EXCERPT_BYTES, SHOWN_BYTES, bodyView, excerpt, labelsOf } from '../body.js';
import { TOPICS, catalogPage } from '../catalog.js';
import { h, submitted } from '../dom.js';
import { plural, sentence, size } from '../format.js';
import { PAGE, actions, card, chips, code, empty, facts, field, figure, link, messageLink, select, table, when } from '../parts.js';
import { amended, go, href, wholeNumber } from '../route.js';
import { offsetText } from '../sharding.js';
import { readTime, timeField } from '../times.js';

/** @import { View, Visit } from '../loader.js' */

/** @type {View} */
export const browseList = (visit) => catalogPage(visit, TOPICS, {
  title: 'Topics with messages',
  having: 'messages',
  first: 'size',
  none: empty('No topic has a message', 'Send one with ', code('ferry send orders hello')),
  rows: (topics, by) => table(topics, (topic) => topic.name, [
    [by('Topic', 'name'), (topic) => link('messages', topic.name), 'wide'],
    ['Messages', (topic) => figure(topic.messages), 'number'],
    [by('Size', 'size'), (topic) => size(topic.bytes), 'number'],
  ]),
});

/**
 * The page holds still, so that new messages do not move the rows under their reader.
 * @type {View}
 */
export const browseView = async (visit) => ({ still: true, body: await (visit.query.offset ? oneMessage(visit) : messageList(visit)) });

/** @param {Visit} visit */
async function messageList(visit) {
  const { name: topic, signal, query } = visit, [from, to] = [query.from, query.to].map(wholeNumber), oldest = query.order === 'oldest';
  const { messages, next_page: next, previous_page: previous } = await call('list-messages', {
    topic, from: instant(from), to: instant(to), lite_topic: query.lite, shard: query.shard, newest_first: !oldest, page: query.page, limit: PAGE, max_body: EXCERPT_BYTES,
  }, { signal });
  const rows = table(messages, (message) => `${message.lite_topic} ${message.shard} ${message.offset}`, [
    ['Visible', (message) => when(message.visible_at)],
    ['Message', (message) => messageLink(message.message_id, topic)],
    ['Keys', (message) => chips(message.keys)],
    ['Tag', (message) => chips([message.tag])],
    ['Body', (message) => h('a', { href: amended(visit, { offset: message.offset, in: message.lite_topic, on: message.shard }) }, excerpt(message))],
  ]);
  const narrowed = from !== undefined || to !== undefined || query.lite;
  const none = next || previous ? empty('None on this page', next ? 'The list goes on.' : 'The list now ends before it.')
    : narrowed ? empty('No message matches', 'Choose a wider range, or another lite topic.')
      : empty('The topic has no messages', 'A timer enters it when it fires, and a transaction when it commits.');
  /**
   * @param {string} label
   * @param {string} page
   */
  const step = (label, page) => h('a.button', { key: label, href: amended(visit, { page }) }, label);
  return card(query.shard ? `Messages on shard ${query.shard}` : 'Messages',
    actions(query.shard && h('a', { href: amended(visit, { shard: '', page: '' }) }, 'All shards'), link('topics', topic, 'See the topic')), rangeForm(visit, from, to), messages.length > 0 ? rows : none,
    (messages.length > 0 || next || previous) && h('nav.pager', { 'aria-label': 'Pages' },
      h('span.muted', {}, `${plural(messages.length, 'message')}, ${oldest ? 'oldest' : 'newest'} first`),
      previous && [step('First', ''), step('Previous', previous)], next && step('Next', next)));
}

/**
 * @param {Visit} visit
 * @param {number | undefined} from
 * @param {number | undefined} to
 */
function rangeForm(visit, from, to) {
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  function onsubmit(event) {
    const problem = /** @type {HTMLOutputElement} */ (event.target.querySelector('output'));
    problem.value = '';
    try {
      submitted((fields) => go(amended(visit, { ...typedRange(fields), lite: fields.lite.trim(), order: fields.order, page: '' })))(event);
    } catch (error) {
      problem.value = sentence(error);
    }
  }
  return h('form.padded.range', { onsubmit },
    h('div.fields', {},
      timeField('From', 'from', from), timeField('To', 'to', to),
      field('Lite topic', { name: 'lite', value: visit.query.lite ?? '', autocomplete: 'off', autocapitalize: 'none' }),
      select({ name: 'order', 'aria-label': 'Order', value: visit.query.order === 'oldest' ? 'oldest' : '' }, [['', 'Newest first'], ['oldest', 'Oldest first']]),
      h('button', {}, 'Show')),
    h('output', { role: 'alert' }));
}

/** @param {Record<string, string>} fields */
function typedRange(fields) {
  const [from, start] = [readTime(fields, 'from'), readTime(fields, 'to')];
  // Times are shown to the second, so a range includes all of its last second.
  const to = start === undefined || fields.to.includes('.') ? start : start + 999;
  if (from !== undefined && to !== undefined && from > to) throw new Error('the range ends before it starts; swap its times');
  return { from, to };
}

/** @param {Visit} visit */
async function oneMessage(visit) {
  const { name: topic, signal, query } = visit, named = { topic, offset: query.offset, lite_topic: query.in, shard: query.on };
  const { messages: [message] } = await call('list-messages', { ...named, max_body: SHOWN_BYTES }, { signal });
  const back = h('a', { href: amended(visit, { offset: '', in: '', on: '' }) }, 'Back to the list');
  if (!message) return card('Message', actions(back), empty('The topic has no such message', 'It may have expired.'));
  async function readWhole() {
    const { messages: [whole] } = await call('list-messages', named);
    if (whole?.message_id !== message.message_id) throw new Error('the topic no longer has the message');
    return whole;
  }
  return card('Message', actions(h('a', { href: href('search', '', { q: message.message_id, topic }) }, 'What became of it'), back),
    facts({
      'Id': code(message.message_id), 'Stored': when(message.stored_at), 'Due': message.due && when(message.due), 'Visible': when(message.visible_at),
      'Offset': offsetText(message.offset, message.shard), ...labelsOf(message),
    }),
    bodyView(message, message.message_id, readWhole));
}
