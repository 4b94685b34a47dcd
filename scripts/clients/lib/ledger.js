// Records the sends to one topic and its deliveries, to check one against the other.
const assert = require('node:assert/strict');
const { createHash } = require('node:crypto');

const { ClientException } = require('rocketmq-client-nodejs');

const { inParallel, until } = require('./wait');

/** @typedef {import('rocketmq-client-nodejs').MessageView} MessageView */

const LEASE_MS = 10_000;

/**
 * Derives a body from its key, so that any delivery can be checked.
 * @param {string} key
 */
function bodyOf(key) {
  return createHash('shake256', { outputLength: 200 }).update(key).digest();
}

/**
 * Ignores an error that a node's death explains, and throws any other.
 * @param {any} error
 */
function tolerateOutage(error) {
  // RocketMQ's statuses for no leader and for timeouts; then gRPC's CANCELLED, DEADLINE_EXCEEDED, INTERNAL (a
  // reset stream) and UNAVAILABLE.
  const outage = error instanceof ClientException ? [50002, 50400, 50401] : [1, 4, 13, 14];
  if (!outage.includes(error.code)) throw error;
}

class Ledger {
  /**
   * The acknowledged sends, by message id.
   * @type {Map<string, { key: string, offset: number, due?: number }>}
   */
  sent = new Map();
  /** Sends with an unknown outcome. Each may or may not have been stored. */
  unknown = 0;
  inFlight = 0;
  /**
   * The first delivery from each offset.
   * @type {Map<number, { id: string, key: string, due?: number }>}
   */
  stored = new Map();
  /** The least time from a message's due time to its arrival. */
  leastLateness = Infinity;
  #keys = 0;

  /** @param {string} topic */
  constructor(topic) {
    this.topic = topic;
  }

  /**
   * Sends new messages until one is acknowledged.
   * @param {import('rocketmq-client-nodejs').Producer} producer
   * @param {number} [delay] in milliseconds
   */
  async send(producer, delay) {
    await until(`a send to ${this.topic}`, async () => {
      const key = `${this.topic}-${this.#keys++}`;
      const due = delay === undefined ? undefined : Date.now() + delay;
      const deliveryTimestamp = due === undefined ? undefined : new Date(due);
      this.inFlight++;
      try {
        const { messageId, offset } = await producer.send({ topic: this.topic, keys: [key], body: bodyOf(key), deliveryTimestamp });
        return this.sent.set(messageId, { key, offset, due });
      } catch (error) {
        tolerateOutage(error);
        this.unknown++;
        return undefined;
      } finally {
        this.inFlight--;
      }
    });
  }

  /**
   * Receives one batch, checks it and acks it. Returns its size.
   * @param {import('rocketmq-client-nodejs').SimpleConsumer} consumer
   */
  async receive(consumer) {
    const messages = (await consumer.receive(256, LEASE_MS).catch(tolerateOutage)) ?? [];
    const arrived = Date.now();
    for (const message of messages) this.#note(message, arrived);
    await inParallel(messages.length, 64, (i) => consumer.ack(messages[i]).catch((error) => {
      // INVALID_RECEIPT_HANDLE is right only once the lease may have run out.
      if (error.code !== 40013 || Date.now() - arrived < LEASE_MS / 2) tolerateOutage(error);
    }));
    return messages.length;
  }

  /**
   * Consumes what is left, once sending is over. Then checks that the topic holds
   * each acknowledged message exactly once, and nothing that was not sent.
   * @param {import('./cluster').Cluster} cluster
   * @param {import('rocketmq-client-nodejs').SimpleConsumer} consumer
   */
  async drainAndCheck(cluster, consumer) {
    let length = -1;
    // Each new message restarts the timeout, so only a stall fails.
    while (length < 0) {
      const seen = this.stored.size;
      await until(`the rest of ${this.topic}`, async () => {
        if (await this.receive(consumer)) return this.stored.size > seen;
        const topic = await cluster.describe('topic', this.topic);
        const { backlog } = await cluster.describe('group', consumer.getConsumerGroup());
        if (topic.timers_pending === 0 && backlog === 0) length = topic.next_offset;
        return length >= 0;
      });
    }
    assert.equal(this.stored.size, length, `${this.topic}: offsets delivered, against offsets stored`);
    assert.ok(length <= this.sent.size + this.unknown, `${this.topic} holds ${length} messages, more than were sent`);
    const offsets = new Map([...this.stored].map(([offset, { id }]) => [id, offset]));
    assert.equal(offsets.size, length, `${this.topic} holds a message twice`);
    for (const [id, { key, offset, due }] of this.sent) {
      const found = offsets.get(id);
      assert.ok(found !== undefined, `${key} was acknowledged and lost`);
      assert.deepEqual(this.stored.get(found), { id, key, due });
      if (due === undefined) assert.equal(found, offset, `${key} is not where its receipt said`);
    }
  }

  /**
   * @param {MessageView} message
   * @param {number} arrived
   */
  #note(message, arrived) {
    const entry = { id: message.messageId, key: message.keys[0], due: message.deliveryTimestamp?.getTime() };
    assert.ok(!message.corrupted && bodyOf(entry.key).equals(message.body), `${entry.key} arrived damaged`);
    if (entry.due !== undefined) {
      assert.ok(arrived >= entry.due, `${entry.key} arrived ${entry.due - arrived} ms early`);
      this.leastLateness = Math.min(this.leastLateness, arrived - entry.due);
    }
    const offset = Number(message.offset);
    assert.deepEqual(this.stored.get(offset) ?? entry, entry, `offset ${offset} names two messages`);
    this.stored.set(offset, entry);
  }
}

module.exports = { Ledger, bodyOf, tolerateOutage };
