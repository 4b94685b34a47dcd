// A message is stored again when it is dead-lettered or redriven. This puts its copies back together.

/**
 * @typedef {{ fate: Ferry.Fate, copy: Ferry.Copy }} Standing The last word on a message of a group, or of one client of a broadcast group.
 * @typedef {{ principal: Ferry.Copy, standings: Standing[] }} Story
 */

/** @param {Ferry.Copy} copy */
const isOriginal = (copy) => !copy.redriven_to && !copy.origin_topic;

/**
 * @param {Ferry.Copy[]} found newest first, so a message's copies end with its original, unless that is gone
 * @returns {Story[]}
 */
export function storiesOf(found) {
  /** @type {Ferry.Copy[][]} */
  const messages = [];
  /** @type {Map<string, Ferry.Copy[]>} */
  const open = new Map();
  for (const copy of found) {
    // Two clients can make the same id, for messages that have nothing else in common.
    const id = `${copy.twin} ${copy.message_id}`, copies = open.get(id) ?? [];
    if (copies.push(copy) === 1) messages.push(copies);
    if (isOriginal(copy)) open.delete(id);
    else open.set(id, copies);
  }
  return messages.map(storyOf);
}

/** @param {Ferry.Copy[]} copies */
function storyOf(copies) {
  const principal = copies.find(isOriginal) ?? copies.find((copy) => copy.redriven_to) ?? copies[0];
  const redriven = copies.filter((copy) => copy.redriven_to && copy.topic === principal.topic);
  // If a group has two statuses, keep the later; the newest copy comes last.
  const latest = new Map([principal, ...redriven.reverse()].flatMap((copy) => copy.groups.map((fate) => [readerOf(fate), { fate, copy }])));
  return { principal, standings: [...latest.values()].sort((a, b) => (readerOf(a.fate) < readerOf(b.fate) ? -1 : 1)) };
}

/** @param {Ferry.Fate} fate */
export const readerOf = ({ group, client_id: clientId = '' }) => `${group} ${clientId}`;
