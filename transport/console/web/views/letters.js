// The groups that have dead letters, and one group's letters.
import { purgeButton, redriveButton } from '../actions.js';
import { call } from '../api.js';
import { excerpt } from '../body.js';
import { GROUPS, catalogPage } from '../catalog.js';
import { h } from '../dom.js';
import { count, moment, relative } from '../format.js';
import { PAGE, actions, card, code, empty, link, messageLink, pager, table } from '../parts.js';
import { wholeNumber } from '../route.js';

/** @import { View } from '../loader.js' */

/** A page of large letters is not refreshed automatically. */
const LIVE_BYTES = 1 << 20;

const NONE = empty('No dead letters', 'A message comes here when a group has used all its attempts on it.');

/** @type {View} */
export const letterList = (visit) => catalogPage(visit, GROUPS, {
  title: 'Groups with dead letters',
  wanted: (group) => group.deadLetters > 0,
  none: NONE,
  rows: (groups) => table(groups, (group) => group.name, [
    ['Group', (group) => link('dead-letters', group.name), 'wide'],
    ['Dead letters', (group) => count(group.deadLetters), 'number'],
    ['Attempts allowed', (group) => count(group.config.maxAttempts), 'number'],
  ]),
});

/** @type {View} */
export async function letterView(visit) {
  const { name: group, signal } = visit;
  const [{ deadLetters }, { deliveries }] = await Promise.all([
    call('DescribeGroup', { name: group }, { signal }),
    call('ListDeadLetters', { group, fromOffset: wholeNumber(visit.query.page), limit: PAGE }, { signal }),
  ]);
  // A page also ends at a size, so its length does not tell whether it is the last.
  const following = (deliveries.at(-1)?.offset ?? 0) + 1;
  const more = deliveries.length > 0 && deliveries.length < deadLetters
    && (await call('ListDeadLetters', { group, fromOffset: following, limit: 1 }, { signal })).deliveries.length > 0;
  const rows = table(deliveries, ({ offset }) => String(offset), [
    ['Message', ({ message, topic }) => messageLink(message.id, topic)],
    ['From', ({ origin }) => origin && [link('topics', origin.topic), origin.clientId && [', failed by ', code(origin.clientId)]]],
    ['Attempts', ({ origin }) => count(origin?.attempts ?? 0), 'number'],
    ['Given up', ({ visibleMs }) => h('time', { title: moment(visibleMs) }, relative(visibleMs))],
    ['Body', ({ message }) => excerpt(message.body)],
    ['Actions', ({ message: { id }, offset }) => actions(redriveButton(group, { id, offset }), purgeButton(group, { id, offset })), 'tools'],
  ]);
  return {
    still: deliveries.reduce((bytes, { message }) => bytes + message.body.size, 0) > LIVE_BYTES,
    body: card('Dead letters', actions(link('groups', group, 'See the group'), deadLetters > 0 && redriveButton(group)),
      deliveries.length > 0 ? rows : deadLetters > 0 ? empty('None on this page', 'The queue now ends before it.') : NONE,
      pager(visit, more ? { page: following } : undefined, deadLetters > 0 && `${deliveries.length} of ${count(deadLetters)}, oldest first`)),
  };
}
