// What can be said of a group whose leader knows of no consumer.
import { notice } from './parts.js';

/**
 * Ends a sentence about a group that lists no consumer.
 * @param {Ferry.GroupDetail} group
 */
export const whyNoConsumer = ({ clients_unheard: unheard }) => ({
  'new_leader': 'the leader is new, so it may not have heard from the group\'s consumers yet',
  'busy': 'no consumer has called lately, but one holds messages and may be busy with them',
  '': 'the group has no consumer connected',
})[unheard];

/** @param {Ferry.GroupDetail} group */
export function noConsumerNotice(group) {
  if (group.backlog === 0 || group.client_ids.length > 0) return false;
  if (group.clients_unheard) return notice('info', 'No consumer is polling right now:', `${whyNoConsumer(group)}.`);
  return notice('warn', 'No consumer is connected.', group.broadcast ? 'The backlog is that of silent clients, and goes with their places.' : 'The backlog waits until one polls.');
}
