// Finding messages by id or key, and why each is where it is.
import { Refusal, call, ifAvailable, refused } from '../api.js';
import { SHOWN_BYTES, bodyView, labelsOf } from '../body.js';
import { readerOf, storiesOf } from '../copies.js';
import { h, submitted } from '../dom.js';
import { explainFate, explainMessage } from '../explain.js';
import { count, plural, sentence } from '../format.js';
import { actions, badge, chips, code, empty, facts, field, link, notice, pager, select, table, when } from '../parts.js';
import { go, href, wholeNumber } from '../route.js';

/**
 * @import { Story } from '../copies.js'
 * @import { View, Visit } from '../loader.js'
 */

const STORIES = 20;
/** The most groups that one search asks about their consumers. */
const MOST_GROUPS = 8;

/** @type {View} */
export async function searchView(visit) {
  const { by = 'id', q = '', topic = '' } = visit.query;
  const form = h('form.card.fields.padded', { onsubmit: submitted((fields) => go(href('search', '', { ...fields, topic: fields.topic.trim() }))) },
    select({ name: 'by', value: by === 'key' ? by : 'id', 'aria-label': 'Search by' }, [['id', 'By message id'], ['key', 'By key']]),
    field('Id or key', { name: 'q', value: q, required: true, autocomplete: 'off' }),
    field('Topic, which a key needs', { name: 'topic', value: topic, autocomplete: 'off' }),
    h('button.primary', {}, 'Search'));
  // A search scans the log, so it is never refreshed automatically.
  return { still: true, body: [form, await results(visit).catch((error) => {
    if (!(error instanceof Refusal) || refused(error, 'UNAUTHENTICATED')) throw error;
    return notice('bad', 'The search failed.', sentence(error));
  })] };
}

/** @param {Visit} visit */
async function results(visit) {
  const { by, q, topic } = visit.query, skip = wholeNumber(visit.query.skip) ?? 0;
  if (!q) return empty('Why is a message late?', 'Give its id, or its topic and a key, to see where it waits in each group. Looking changes nothing.');
  if (by === 'key' && !topic) return notice('bad', 'A search by key needs a topic.', 'Give the one that the message was sent to.');
  const { found, request, nextPage } = await find(visit, by === 'key' ? { key: q, topic } : { id: q.trim(), topic });
  const all = storiesOf(found), stories = all.slice(skip, skip + STORIES);
  const next = all.length > skip + STORIES ? { page: request.page, skip: skip + STORIES } : nextPage ? { page: nextPage, skip: '' } : undefined;
  const context = await contextOf(stories, visit.signal);
  return [
    stories.length === 0 && empty('No message found', 'It may have been cancelled, rolled back or taken by retention.', by !== 'key' && ' If this is a key, search by key.'),
    stories.map((story) => storyCard(story, context, request)),
    pager(visit, next, by === 'key' && stories.length > 0 && `${plural(stories.length, 'message')}${next ? ' on this page' : ''}, newest first`),
  ];
}

/**
 * A search by id reads on to the original, and one by key to the first page that has a message.
 * @param {Visit} visit
 * @param {Ferry.Search} sought
 */
async function find({ query, signal, report }, sought) {
  /** @type {Ferry.Copy[]} */
  const found = [];
  for (let request = { ...sought, page: query.page }, pages = 1; ; pages++) {
    const reply = await call('find-copies', { ...request, max_body: SHOWN_BYTES }, { signal });
    found.push(...reply.copies);
    if (!reply.next_page || (sought.key && found.length > 0)) return { found, request: sought.key ? request : sought, nextPage: reply.next_page };
    request = { ...sought, page: reply.next_page };
    report(`Searching the log, newest first: ${plural(pages, 'part')} read…`);
  }
}

/**
 * Asks about the topics that hold a timer, and the groups that could have polled.
 * @param {Story[]} stories
 * @param {AbortSignal} signal
 */
async function contextOf(stories, signal) {
  const timed = stories.filter(({ principal }) => principal.state === 'scheduled').map(({ principal }) => principal.topic);
  const idle = stories.flatMap(({ standings }) => standings).filter(({ fate }) => fate.state === 'ready').map(({ fate }) => fate.group);
  const [topics, groups] = await Promise.all([
    Promise.all([...new Set(timed)].map((name) => ifAvailable(call('get-topic', { topic: name }, { signal })))),
    Promise.all([...new Set(idle)].slice(0, MOST_GROUPS).map((name) => ifAvailable(call('get-group', { group: name }, { signal })))),
  ]);
  return { topics, groups };
}

/**
 * @param {Story} story
 * @param {Awaited<ReturnType<contextOf>>} context
 * @param {Ferry.Search} request
 */
function storyCard(story, { topics, groups }, request) {
  const message = story.principal;
  const { tone, state, why, remedies } = explainMessage(story, topics.find((topic) => topic?.name === message.topic));
  const fates = story.standings.map((standing) => ({ ...standing.fate, ...explainFate(standing, groups.find((group) => group?.name === standing.fate.group)) }));
  return h('article.card', { key: `${message.stored_at} ${message.twin} ${message.message_id}` },
    h('div.card-head', {}, h('h2', {}, code(message.message_id), h('span.muted', {}, ' in '), link('topics', message.topic)), actions(remedies)),
    notice(tone, state, why),
    fates.length > 0 && table(fates, readerOf, [
      ['Group', (fate) => [link('groups', fate.group), fate.client_id && [' ', code(fate.client_id)]]],
      ['State', (fate) => badge(fate.tone, fate.state)],
      ['Attempt', (fate) => (fate.attempt > 0 ? count(fate.attempt) : '–'), 'number'],
      ['Why', (fate) => fate.why, 'wide'],
      ['Actions', (fate) => actions(fate.remedies), 'tools'],
    ]),
    facts({
      'Stored': when(message.stored_at), 'Due': message.due && when(message.due), ...labelsOf(message),
      'Flag': message.flag !== 0 && message.flag.toString(), 'Sent from': chips([message.born_host]),
    }),
    bodyView(message, message.message_id, () => findWhole(message, request)));
}

/**
 * Repeats the search that found a copy, for its whole body.
 * @param {Ferry.Copy} copy
 * @param {Ferry.Search} request
 */
async function findWhole(copy, request) {
  const same = /** @type {const} */ (['message_id', 'twin', 'topic', 'stored_at']);
  let { page } = request;
  do {
    const { copies, next_page: nextPage } = await call('find-copies', { ...request, page });
    const whole = copies.find((other) => same.every((name) => other[name] === copy[name]));
    if (whole) return whole;
    page = nextPage;
  } while (page);
  throw new Error('the message is no longer stored');
}
