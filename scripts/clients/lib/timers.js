// A ledger of timers that may be recalled. A timer whose recall succeeded counts as never sent, so
// drainAndCheck fails if it fires.
const assert = require('node:assert/strict');

const { Ledger, bodyOf, tolerateOutage } = require('./ledger');
const { until } = require('./wait');

/** @typedef {import('rocketmq-client-nodejs').Producer} Producer */
/** @typedef {{ id: string, key: string, handle: string }} Timer */

const NOT_PENDING = 40400;

/**
 * The client gives a refused recall's status only in the error's text.
 * @param {any} error
 */
function statusOf(error) {
  return Number(/^Failed to recall message: .* \(code: (\d+)\)$/s.exec(error.message)?.[1]);
}

class Timers extends Ledger {
  /** Recalls that got no definite answer, and were retried. */
  repeated = 0;
  #keys = 0;

  /**
   * @param {Producer} producer
   * @param {number} due in Unix milliseconds
   * @param {string} key
   * @returns {Promise<Timer>}
   */
  async schedule(producer, due, key = `timer-${this.#keys++}`) {
    const receipt = await producer.send({ topic: this.topic, keys: [key], body: bodyOf(key), deliveryTimestamp: new Date(due) });
    this.sent.set(receipt.messageId, { key, offset: receipt.offset, due });
    return { id: receipt.messageId, key, handle: receipt.recallHandle };
  }

  /**
   * Recalls until the answer is definite: true for OK, false for not pending.
   * @param {Producer} producer
   * @param {Timer} timer
   * @param {'handle' | 'key'} by
   */
  async recall(producer, timer, by) {
    const { ok } = await until(`an answer to the recall of ${timer.key}`, async () => {
      try {
        const { messageId } = await producer.recallMessage(this.topic, by === 'key' ? `key:${timer.key}` : timer.handle);
        if (by === 'handle') assert.equal(messageId, timer.id);
        return { ok: true };
      } catch (error) {
        if (statusOf(error) === NOT_PENDING) return { ok: false };
        // No leader, and the two timeouts.
        if (![50002, 50400, 50401].includes(statusOf(error))) tolerateOutage(error);
        this.repeated++;
        return undefined;
      }
    });
    if (!ok) return false;
    for (const [id, { key }] of this.sent) if (by === 'key' ? key === timer.key : id === timer.id) this.sent.delete(id);
    return true;
  }

  /**
   * Receives for as long as work takes, since only a waiting consumer can see a
   * timer early.
   * @param {import('rocketmq-client-nodejs').SimpleConsumer} consumer
   * @param {Promise<unknown>} work
   */
  async watch(consumer, work) {
    let working = true;
    const receive = async () => {
      while (working) await this.receive(consumer);
    };
    await Promise.all([work.finally(() => (working = false)), receive()]);
  }
}

module.exports = { Timers };
