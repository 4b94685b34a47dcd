// The groups that have dead letters, and one group's letters.
import { purgeButton, redriveButton } from '../actions.js';
import { call } from '../api.js';
import { EXCERPT_BYTES, excerpt } from '../body.js';
import { GROUPS, catalogPage } from '../catalog.js';
import { h } from '../dom.js';
import { count, moment, relative } from '../format.js';
import { PAGE, actions, card, code, empty, link, messageLink, pager, table } from '../parts.js';

/** @import { View } from '../loader.js' */

/** A page of large letters is not refreshed automatically. */
const LIVE_BYTES = 1 << 20;

const NONE = empty('No dead letters', 'A message comes here when a group has used all its attempts on it.');

/** @type {View} */
export const letterList = (visit) => catalogPage(visit, GROUPS, {
  title: 'Groups with dead letters',
  wanted: (group) => group.dead_letters > 0,
  none: NONE,
  rows: (groups) => table(groups, (group) => group.name, [
    ['Group', (group) => link('dead-letters', group.name), 'wide'],
    ['Dead letters', (group) => count(group.dead_letters), 'number'],
    ['Attempts allowed', (group) => count(group.max_attempts), 'number'],
  ]),
});

/** @type {View} */
export async function letterView(visit) {
  const { name: group, signal } = visit;
  const [{ dead_letters: deadLetters }, { dead_letters: letters, next_page: nextPage }] = await Promise.all([
    call('get-group', { group }, { signal }),
    call('list-dead-letters', { group, page: visit.query.page, limit: PAGE, max_body: EXCERPT_BYTES }, { signal }),
  ]);
  const rows = table(letters, ({ offset }) => String(offset), [
    ['Message', (letter) => messageLink(letter.message_id, letter.topic)],
    ['From', ({ origin_topic: topic, client_id: clientId }) => topic && [link('topics', topic), clientId && [', failed by ', code(clientId)]]],
    ['Attempts', ({ attempts }) => count(attempts), 'number'],
    ['Given up', ({ visible_at: time }) => h('time', { title: moment(Date.parse(time)) }, relative(Date.parse(time)))],
    ['Body', excerpt],
    ['Actions', ({ message_id: id, offset }) => actions(redriveButton(group, { id, offset }), purgeButton(group, { id, offset })), 'tools'],
  ]);
  return {
    still: letters.reduce((bytes, letter) => bytes + (letter.body_bytes ?? 0), 0) > LIVE_BYTES,
    body: card('Dead letters', actions(link('groups', group, 'See the group'), deadLetters > 0 && redriveButton(group)),
      letters.length > 0 ? rows : deadLetters > 0 ? empty('None on this page', 'The queue now ends before it.') : NONE,
      pager(visit, nextPage ? { page: nextPage } : undefined, deadLetters > 0 && `${letters.length} of ${count(deadLetters)}, oldest first`)),
  };
}
