// A steady load from one client, and what a fault costs it: plain sends to a concurrent consumer, and sends
// through a selector to an orderly one.
const assert = require('node:assert/strict');

const { sleep, until } = require('../../clients/lib/wait');

const { heard, numbered } = require('./fixture');

/** @typedef {import('../../clients/lib/driver').Client} Client */
/** @typedef {{ body: string, shard?: string, at: number, error?: string }} Attempt */

const SEND_EVERY_MS = 100;
const SHARDS = numbered('key', 16);

/** One producer, which sends one message at a time, and one consumer. */
class Stream {
  /** @type {Attempt[]} */
  attempts = [];
  #stopped = false;
  #sending;

  /**
   * @param {Client} producer
   * @param {Client} consumer
   * @param {boolean} sharded
   */
  constructor(producer, consumer, sharded) {
    this.consumer = consumer;
    this.#sending = (async () => {
      for (let number = 0; !this.#stopped; number++) {
        const attempt = { body: `${number}`, shard: sharded ? SHARDS[number % SHARDS.length] : undefined, at: Date.now() };
        const error = await producer.call('send', { topic: producer.topic, ...attempt }).then(() => undefined, (cause) => cause.message);
        this.attempts.push({ ...attempt, error });
        await sleep(SEND_EVERY_MS);
      }
    })();
  }

  /** Waits until enough sends in a row have succeeded to have used every queue of every node, and have been consumed. */
  async flowing() {
    const from = this.attempts.length;
    const run = await until(`the sends to ${this.consumer.topic} to succeed`, () => {
      const last = this.attempts.slice(from).slice(-48);
      return last.length === 48 && last.every(({ error }) => !error) ? last : undefined;
    });
    await heard([this.consumer], run.map(({ body }) => body));
  }

  /**
   * What has gone wrong since a time. The pause is the longest wait of a stored message for its delivery.
   * @param {number} since
   */
  cost(since) {
    const attempts = this.attempts.filter(({ at }) => at >= since);
    const failed = attempts.filter(({ error }) => error);
    const deliveries = this.consumer.seen.filter(({ at }) => at >= since);
    const firstAt = new Map(this.consumer.seen.map(({ body, at }) => /** @type {const} */ ([body, at])).reverse());
    return {
      sends: attempts.length,
      failed: failed.length,
      failingMs: failed.length && failed[failed.length - 1].at - failed[0].at,
      pauseMs: Math.max(0, ...attempts.map(({ body, at, error }) => (error ? 0 : (firstAt.get(body) ?? at) - at))),
      repeats: deliveries.length - new Set(deliveries.map(({ body }) => body)).size,
      error: failed[0]?.error,
    };
  }

  /** Stops, and checks that every acknowledged send was delivered, first in the order of its key. */
  async finish() {
    await this.stop();
    const stored = this.attempts.filter(({ error }) => !error);
    await heard([this.consumer], stored.map(({ body }) => body));
    const delivered = [...new Set(this.consumer.seen.map(({ body }) => body))];
    for (const key of SHARDS) {
      const sent = stored.filter(({ shard }) => shard === key).map(({ body }) => body);
      assert.deepEqual(delivered.filter((body) => sent.includes(body)), sent, `the order of ${key} in ${this.consumer.topic}`);
    }
  }

  stop() {
    this.#stopped = true;
    return this.#sending;
  }
}

/**
 * Starts both streams of a fixture's client.
 * @param {import('./fixture').Fixture} fixture
 * @param {Partial<import('./options').Options>} options for each producer and consumer
 */
async function startTraffic(fixture, options = {}) {
  const start = async (/** @type {boolean} */ sharded) => {
    const name = `${fixture.name}-${sharded ? 'selector' : 'plain'}`;
    const common = { ...options, topic: name, group: name };
    await fixture.site.provide(name);
    const consumer = await fixture.open('push', { ...common, orderly: sharded });
    return new Stream(await fixture.open('producer', { ...common, sharded }), consumer, sharded);
  };
  return { plain: await start(false), selector: await start(true) };
}

/** @param {ReturnType<Stream['cost']>} cost */
function describeCost({ sends, failed, failingMs, pauseMs, repeats }) {
  const seconds = (/** @type {number} */ ms) => `${(ms / 1000).toFixed(1)} s`;
  return `${failed} of ${sends} sends failed${failed ? `, over ${seconds(failingMs)}` : ''}; pause ${seconds(pauseMs)}; ${repeats} repeats`;
}

module.exports = { describeCost, startTraffic };
