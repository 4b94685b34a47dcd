// The transactions that their producers have not decided.
import { decisionButtons } from '../actions.js';
import { call } from '../api.js';
import { relative } from '../format.js';
import { PAGE, actions, badge, card, code, empty, figure, filter, link, messageLink, pager, table } from '../parts.js';

/** @type {import('../loader.js').View} */
export async function transactionsView(visit) {
  const { signal, query: { topic, page } } = visit;
  const { transactions, next_page: nextPage } = await call('list-transactions', { topic, page, limit: PAGE }, { signal });
  const rows = table(transactions, (open) => open.transaction_id, [
    ['Message', (open) => messageLink(open.message_id, open.topic)],
    ['Topic', (open) => link('topics', open.topic)],
    ['State', (open) => badge(open.state === 'parked' ? 'warn' : 'info', open.state)],
    ['Sent', (open) => relative(Date.parse(open.stored_at))],
    ['Producer', ({ producer, producer_group: producerGroup }) => [code(producer), producerGroup && [' in group ', code(producerGroup)]]],
    ['Checks', (open) => figure(open.checks), 'number'],
    ['Actions', (open) => actions(decisionButtons(open)), 'tools'],
  ]);
  const none = nextPage || page ? empty('None on this page') : empty('No transaction is undecided', 'A half message is listed here until it is committed or rolled back.');
  return { body: card('Undecided', filter(visit, 'topic', 'Topic'), transactions.length > 0 ? rows : none,
    pager(visit, nextPage ? { page: nextPage } : undefined, transactions.length > 0 && 'Oldest first. Producers are no longer asked about a parked one.')) };
}
