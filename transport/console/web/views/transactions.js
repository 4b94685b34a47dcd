// The transactions that their producers have not decided.
import { decisionButtons } from '../actions.js';
import { call } from '../api.js';
import { relative } from '../format.js';
import { PAGE, actions, badge, card, code, empty, figure, filter, footnote, link, messageLink, notice, pager, table } from '../parts.js';

/**
 * @param {boolean} narrowed
 * @param {boolean} hidden
 */
function none(narrowed, hidden) {
  if (narrowed) return empty('Nothing matches', 'Try a shorter part of a topic, a message id or a producer.');
  return empty(hidden ? 'No transactions to show' : 'No transaction is undecided', 'A half message is listed here until it is committed or rolled back.');
}

/** @type {import('../loader.js').View} */
export async function transactionsView(visit) {
  const { signal, query: { topic, match, page } } = visit;
  const { transactions, next_page: nextPage, partly_hidden: hidden } = await call('list-transactions', { topic, match, page, limit: PAGE }, { signal });
  const rows = table(transactions, (open) => open.transaction_id, [
    ['Message', (open) => messageLink(open.message_id, open.topic)],
    ['Topic', (open) => link('topics', open.topic)],
    ['State', (open) => badge(open.state === 'parked' ? 'warn' : 'info', open.state)],
    ['Sent', (open) => relative(Date.parse(open.stored_at))],
    ['Producer', ({ producer, producer_group: producerGroup }) => [code(producer), producerGroup && [' in group ', code(producerGroup)]]],
    ['Checks', (open) => figure(open.checks), 'number'],
    ['Actions', (open) => actions(decisionButtons(open)), 'tools'],
  ]);
  return { body: [
    topic && notice('info', 'Only the transactions', 'of topic ', link('topics', topic), ' are listed. ', link('transactions', '', 'See all transactions')),
    card('Undecided', filter(visit, 'match', 'Topic, id or producer'),
      transactions.length > 0 ? rows : none(Boolean(match?.trim() || topic || page), hidden),
      hidden && footnote('Any transactions in topics that you may not send to are hidden by your grants.'),
      pager(visit, nextPage ? { page: nextPage } : undefined, transactions.length > 0 && 'Oldest first. Producers are no longer asked about a parked one.')),
  ] };
}
