// The groups that have dead letters, and one group's letters.
import { call, ifAvailable, instant, refused } from '../api.js';
import { EXCERPT_BYTES, excerpt } from '../body.js';
import { GROUPS, catalogPage } from '../catalog.js';
import { toast } from '../dialog.js';
import { h, redraw, stateful, submitted } from '../dom.js';
import { count, moment, plural, relative, sentence } from '../format.js';
import { matchButtons, purgeButton, redriveButton, selectionButtons } from '../letters.js';
import { PAGE, TYPED, actions, button, card, checkBox, chips, code, empty, field, link, messageLink, notice, pager, table } from '../parts.js';
import { go, href, wholeNumber } from '../route.js';
import { offsetText } from '../sharding.js';
import { readTime, timeField } from '../times.js';

/**
 * @import { Letter, Search } from '../letters.js'
 * @import { View, Visit } from '../loader.js'
 */

/** A page of large letters is not refreshed automatically. */
const LIVE_BYTES = 1 << 20;

const NONE = empty('No dead letters', 'A message comes here when a group has used all its attempts on it.');

/** @type {View} */
export const letterList = (visit) => catalogPage(visit, GROUPS, {
  title: 'Groups with dead letters',
  having: 'dead-letters',
  first: 'dead-letters',
  sums: (totals) => ({ 'Groups': count(totals.groups), 'Dead letters': count(totals.dead_letters) }),
  none: NONE,
  rows: (groups, by) => table(groups, (group) => group.name, [
    [by('Group', 'name'), (group) => link('dead-letters', group.name), 'wide'],
    [by('Dead letters', 'dead-letters'), (group) => count(group.dead_letters), 'number'],
    ['Attempts allowed', (group) => count(group.max_attempts), 'number'],
  ]),
});

/** The most calls that a search makes for one page. The page then links to the rest of the queue. */
const MOST_CALLS = 30;

const TEXTS = /** @type {const} */ ([['id', 'Message id'], ['key', 'Key'], ['tag', 'Tag'], ['topic', 'From topic'], ['text', 'Text in the body']]);

/** The letters that are ticked, by placeOf. They stay over pages, but not into another group or search. */
const selection = { of: '', letters: /** @type {Map<string, Letter>} */ (new Map()) };

/** @param {Ferry.DeadLetter} letter */
const placeOf = ({ offset, shard }) => offsetText(offset, shard);

/** @param {Visit} visit */
function searchForm(visit) {
  const { query } = visit, from = wholeNumber(query.from), to = wholeNumber(query.to);
  /** @param {Record<string, string>} fields */
  function search(fields) {
    try {
      const texts = Object.fromEntries(TEXTS.map(([name]) => [name, fields[name].trim()]));
      go(href(visit.section, visit.name, { ...texts, from: readTime(fields, 'from'), to: readTime(fields, 'to') }));
    } catch (error) {
      toast(sentence(error));
    }
  }
  const used = from !== undefined || to !== undefined || TEXTS.some(([name]) => query[name]);
  return h('form.card.fields.padded.search', { role: 'search', 'aria-label': 'Dead letters', onsubmit: submitted(search) },
    TEXTS.map(([name, label]) => field(label, { ...TYPED, name, value: query[name] ?? '' })),
    timeField('Given up from', 'from', from), timeField('Until', 'to', to),
    h('button.primary', {}, 'Search'), used && h('a.button', { href: href(visit.section, visit.name) }, 'Clear'));
}

/**
 * @param {Visit} visit
 * @param {Search} search
 */
async function readLetters({ name: group, query, signal, report }, search) {
  /** @type {Ferry.DeadLetter[]} */
  const letters = [];
  for (let page = query.page, calls = 1; ; calls++) {
    const reply = await call('list-dead-letters', { group, ...search, page, limit: PAGE - letters.length, max_body: EXCERPT_BYTES }, { signal });
    letters.push(...reply.dead_letters);
    const large = letters.reduce((bytes, letter) => bytes + (letter.body_bytes ?? 0), 0) > LIVE_BYTES;
    page = reply.next_page;
    if (!page || large || letters.length === PAGE || calls === MOST_CALLS) return { letters, large, nextPage: page };
    report(`Searching the queue: ${count(letters.length)} found so far…`);
  }
}

/**
 * @param {Ferry.DeadLetter} letter
 * @returns {Letter}
 */
const named = ({ message_id: id, offset, shard, keys, origin_topic: from }) => ({ id, offset, shard, keys, from });

/**
 * @param {Ferry.DeadLetter[]} letters
 * @param {boolean} ticked
 */
function tick(letters, ticked) {
  for (const letter of letters) {
    if (ticked) selection.letters.set(placeOf(letter), named(letter));
    else selection.letters.delete(placeOf(letter));
  }
  redraw();
}

function untickAll() {
  selection.letters.clear();
  redraw();
}

/**
 * @param {string} group
 * @param {Ferry.DeadLetter[]} letters
 */
function letterTable(group, letters) {
  const isTicked = (/** @type {Ferry.DeadLetter} */ letter) => selection.letters.has(placeOf(letter));
  return table(letters, placeOf, [
    [{ label: '', control: checkBox('Select this page', letters.every(isTicked), (ticked) => tick(letters, ticked)) },
      (letter) => checkBox(`Select offset ${placeOf(letter)}`, isTicked(letter), (ticked) => tick([letter], ticked)), 'check'],
    ['Message', (letter) => messageLink(letter.message_id, letter.topic)],
    ['Keys', ({ keys }) => chips(keys)],
    ['From', ({ origin_topic: topic, client_id: clientId }) => topic && [link('topics', topic), clientId && [', failed by ', code(clientId)]]],
    ['Attempts', ({ attempts }) => count(attempts), 'number'],
    ['Given up', ({ visible_at: time }) => h('time', { title: moment(Date.parse(time)) }, relative(Date.parse(time)))],
    ['Body', excerpt],
    ['Actions', (letter) => actions([redriveButton, purgeButton].map((action) => action(group, named(letter), () => tick([letter], false)))), 'tools'],
  ]);
}

/** @type {View} */
export async function letterView(visit) {
  const { name: group, query, signal } = visit;
  /** @type {Search} */
  const search = {
    ...Object.fromEntries(TEXTS.map(([name]) => [name, query[name]?.trim() || undefined])), from: instant(wholeNumber(query.from)), to: instant(wholeNumber(query.to)),
  };
  const narrowed = Object.values(search).some(Boolean), of = JSON.stringify([group, search]);
  if (selection.of !== of) Object.assign(selection, { of, letters: new Map() });
  // A user may be allowed the queue and not its group.
  const [described, found] = await Promise.all([ifAvailable(call('get-group', { group }, { signal })), readLetters(visit, search).catch((error) => {
    if (narrowed && refused(error, 'BAD_REQUEST', 'ILLEGAL_MESSAGE_ID')) return /** @type {Error} */ (error);
    throw error;
  })]);
  if (found instanceof Error) return { still: true, body: [searchForm(visit), notice('bad', 'The search failed.', sentence(found))] };

  const { letters, large, nextPage } = found, all = described?.dead_letters, paged = Boolean(nextPage || query.page);
  const none = nextPage ? empty('None so far', 'Next searches more of the queue.')
    : query.page && all !== 0 ? empty('None on this page', 'The list now ends before it.') : narrowed ? empty('Nothing matches', 'An id, a key, a tag and a topic must match whole.') : NONE;
  const summary = narrowed ? `${plural(letters.length, 'match', 'matches')}${paged ? ' on this page' : ''}` : `${letters.length}${all ? ` of ${count(all)}` : ''}`;
  return {
    still: large || narrowed,
    body: [(narrowed || paged || letters.length > 0) && searchForm(visit), stateful('div', () => {
      const ticked = [...selection.letters.values()];
      const tools = ticked.length > 0
        ? actions(h('b', {}, `${count(ticked.length)} selected`), selectionButtons(group, ticked, untickAll), button('Select none', untickAll))
        : actions(described && link('groups', group, 'See the group'), (letters.length > 0 || paged && all !== 0) && matchButtons(group, search));
      return card('Dead letters', tools, letters.length > 0 ? letterTable(group, letters) : none,
        pager(visit, nextPage ? { page: nextPage } : undefined, letters.length > 0 && `${summary}, oldest first`));
    })],
  };
}
