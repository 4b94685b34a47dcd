// The transactions that their producers have not decided.
import { decisionButtons } from '../actions.js';
import { call } from '../api.js';
import { relative, word } from '../format.js';
import { PAGE, actions, badge, card, code, empty, figure, filter, link, messageLink, pager, table } from '../parts.js';

/** @type {import('../loader.js').View} */
export async function transactionsView(visit) {
  const { signal, query: { topic, page } } = visit;
  const { transactions, nextPage } = await call('ListTransactions', { topic, page, limit: PAGE }, { signal });
  const rows = table(transactions, (open) => open.transactionId, [
    ['Message', (open) => messageLink(open.messageId, open.topic)],
    ['Topic', (open) => link('topics', open.topic)],
    ['State', (open) => badge(open.state === 'TRANSACTION_STATE_PARKED' ? 'warn' : 'info', word(open.state, 'TRANSACTION_STATE_'))],
    ['Sent', (open) => relative(open.storedMs)],
    ['Producer', ({ producer, producerGroup }) => [code(producer), producerGroup && [' in group ', code(producerGroup)]]],
    ['Checks', (open) => figure(open.checks), 'number'],
    ['Actions', (open) => actions(decisionButtons(open)), 'tools'],
  ]);
  const none = nextPage || page ? empty('None on this page') : empty('No transaction is undecided', 'A half message is listed here until it is committed or rolled back.');
  return { body: card('Undecided', filter(visit, 'topic', 'Topic'), transactions.length > 0 ? rows : none,
    pager(visit, nextPage ? { page: nextPage } : undefined, transactions.length > 0 && 'Oldest first. Producers are no longer asked about a parked one.')) };
}
