// Finding messages by id or key, and why each is where it is.
import { Refusal, call, ifAvailable, refused } from '../api.js';
import { SHOWN_BYTES, bodyView, labelsOf } from '../body.js';
import { h, submitted } from '../dom.js';
import { explainFate, explainMessage } from '../explain.js';
import { count, exactDuration, plural, sentence } from '../format.js';
import { histories } from '../history.js';
import { actions, badge, chips, code, empty, facts, field, link, notice, pager, select, table, when } from '../parts.js';
import { go, href } from '../route.js';

/** @import { View, Visit } from '../loader.js' */

const MESSAGES = 20;
/** The most groups that one search asks about their consumers. */
const MOST_GROUPS = 8;

/** @type {View} */
export async function searchView(visit) {
  const { by = 'id', q = '', topic = '' } = visit.query;
  const form = h('form.card.fields.padded', { onsubmit: submitted((fields) => go(href('search', '', { ...fields, topic: fields.topic.trim() }))) },
    select({ name: 'by', value: by === 'key' ? by : 'id', 'aria-label': 'Search by' }, [['id', 'By message id'], ['key', 'By key']]),
    field('Id or key', { name: 'q', value: q, required: true, autocomplete: 'off' }),
    field('Topic', { name: 'topic', value: topic, placeholder: 'All topics', autocomplete: 'off' }),
    h('button.primary', {}, 'Search'));
  // A page can hold megabytes of messages, so it is never refreshed automatically.
  return { still: true, body: [form, await results(visit).catch((error) => {
    if (!(error instanceof Refusal) || refused(error, 'UNAUTHENTICATED')) throw error;
    return notice('bad', 'The search failed.', sentence(error));
  })] };
}

/** @param {Visit} visit */
async function results(visit) {
  const { query: { by, q, topic, page }, signal } = visit;
  if (!q) return empty('Why is a message late?', 'Give its id or one of its keys, to see where it waits in each group, and what has happened to it. Looking changes nothing.');
  const { messages, next_page: nextPage, memory_ms: memoryMs } =
    await call('find-messages', { [by === 'key' ? 'key' : 'id']: q, topic, page, limit: MESSAGES, max_body: SHOWN_BYTES }, { signal });
  const context = await contextOf(messages, signal);
  return [
    messages.length === 0 && nothingFound(visit.query, memoryMs),
    messages.map((message, place) => messageCard(message, place, context)),
    pager(visit, nextPage ? { page: nextPage } : undefined,
      by === 'key' && messages.length > 0 && `${plural(messages.length, 'message')}${nextPage || page ? ' on this page' : ''}, newest first`),
  ];
}

/**
 * @param {Record<string, string>} query
 * @param {number} memoryMs
 */
function nothingFound({ by, q, topic }, memoryMs) {
  const removed = 'a cancelled timer, a rolled-back transaction or a deleted dead letter';
  return empty('No message found',
    `Ferry knows of none with this ${by === 'key' ? 'key' : 'id'} in `, topic ? code(topic) : 'any topic that you may read', '. ',
    `It keeps no trace of a message that retention has deleted${memoryMs > 0 ? `, and remembers ${removed} for ${exactDuration(memoryMs)}` : `, nor of ${removed}`}. `,
    by !== 'key' && h('a', { href: href('search', '', { by: 'key', q, topic }) }, 'Search for it as a key'));
}

/**
 * Asks about the topics that hold a timer, and the groups that could have polled.
 * @param {Ferry.Found[]} messages
 * @param {AbortSignal} signal
 */
async function contextOf(messages, signal) {
  const timed = messages.filter(({ state }) => state === 'scheduled').map(({ topic }) => topic);
  const idle = messages.flatMap(({ groups }) => groups).filter(({ state }) => state === 'ready').map(({ group }) => group);
  const [topics, groups] = await Promise.all([
    Promise.all([...new Set(timed)].map((name) => ifAvailable(call('get-topic', { topic: name }, { signal })))),
    Promise.all([...new Set(idle)].slice(0, MOST_GROUPS).map((name) => ifAvailable(call('get-group', { group: name }, { signal })))),
  ]);
  return { topics, groups };
}

/**
 * @param {Ferry.Found} message
 * @param {number} place on the page, since messages can share an id
 * @param {Awaited<ReturnType<contextOf>>} context
 */
function messageCard(message, place, { topics, groups }) {
  const { tone, state, why, remedies } = explainMessage(message, topics.find((topic) => topic?.name === message.topic));
  const fates = message.groups.map((fate) => ({ ...fate, ...explainFate(message, fate, groups.find((group) => group?.name === fate.group)) }));
  /** @param {Ferry.Fate} fate */
  const qualifiers = (fate) => [fate.client_id && [' ', code(fate.client_id)], fate.topic !== (message.origin_topic || message.topic) && [' in ', code(fate.topic)]];
  const { sent_at: sent, first_visible_at: visible } = message;
  return h('article.card', { key: `${place} ${message.message_id}` },
    h('div.card-head', {}, h('h2', {}, code(message.message_id), h('span.muted', {}, ' in '), link('topics', message.topic)), actions(remedies)),
    notice(tone, state, why),
    fates.length > 0 && table(fates, (fate) => `${fate.topic} ${fate.group} ${fate.client_id}`, [
      ['Group', (fate) => [link('groups', fate.group), qualifiers(fate)]],
      ['State', (fate) => badge(fate.tone, fate.state)],
      ['Attempt', (fate) => (fate.attempt > 0 ? count(fate.attempt) : '–'), 'number'],
      ['Why', (fate) => fate.why, 'wide'],
      ['Actions', (fate) => actions(fate.remedies), 'tools'],
    ]),
    histories(message.groups, (fate) => [fate.group, qualifiers(fate)]),
    facts({
      'Sent': sent && when(sent), 'Due': message.due && when(message.due), 'Visible': visible && when(visible),
      'Copy stored': message.stored_at !== sent && when(message.stored_at), ...labelsOf(message),
      'Flag': message.flag !== 0 && message.flag.toString(), 'Sent from': chips([message.born_host]),
      'Shard': message.shard !== undefined && link('shards', '', String(message.shard)),
    }),
    !message.removal && bodyView(message, message.message_id, () => findWhole(message)));
}

/**
 * Finds a message again, for its whole body.
 * @param {Ferry.Found} message
 */
async function findWhole(message) {
  /** @param {Ferry.Found} other A timer may have fired meanwhile, and has then got an offset. */
  const same = (other) => other.topic === message.topic && other.shard === message.shard && other.stored_at === message.stored_at && !other.removal &&
    (message.offset === null ? [message.handle + message.transaction_id, ''].includes(other.handle + other.transaction_id)
      : other.offset === message.offset && other.lite_topic === message.lite_topic);
  let page = '';
  do {
    const { messages, next_page: nextPage } = await call('find-messages', { id: message.message_id, topic: message.topic, page });
    const whole = messages.find(same);
    if (whole) return whole;
    page = nextPage;
  } while (page);
  throw new Error('the message is no longer stored');
}
