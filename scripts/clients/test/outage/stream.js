// A producer that numbers the messages of each key, and a push consumer of them.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/fixture');
const { sleep, until } = require('../../lib/wait');

/** Each sender uses its keys round-robin. A reply lost in a kill blocks only some keys, for one lease. */
const SENDERS = ['abcd', 'efgh', 'ijkl'];
const KEYS = [...SENDERS.join('')];
/** How far sending may run ahead of consuming. */
const WINDOW = 300;
/** Pace the load, so that a busy machine can still meet the clients' deadlines. */
const PAUSE_MS = 250;

/** Checks that one key's acknowledged messages all arrived, in order. */
function expectInOrder(arrived, acknowledged, failed) {
  // A failed send may have been stored at any position. A message whose ack was lost may be redelivered, but
  // only before its successor.
  const known = arrived.filter((body) => !failed.has(body));
  assert.deepEqual(known.filter((body, i) => body !== known[i - 1]), acknowledged);
}

class Stream {
  #acknowledged = [];
  #failed = new Set();
  #sending = true;
  #senders = [];
  #field;
  #calls;

  /** field is messageGroup or liteTopic. */
  constructor(field, calls) {
    this.#field = field;
    this.#calls = calls;
  }

  async open(fixture) {
    const lite = this.#field === 'liteTopic';
    this.fixture = fixture;
    this.producer = await (lite ? fixture.create('lite') : fixture.create('fifo', '--fifo'));
    this.consumer = await fixture.open(lite ? 'lite-push' : 'push');
    if (lite) for (const key of KEYS) await this.consumer.subscribe(key);
  }

  start() {
    this.#senders = SENDERS.map(async (keys) => {
      for (let i = 0; this.#sending; i++) {
        const key = keys[i % keys.length], body = `${key}${i}`;
        if (await this.#calls.once('send', () => this.producer.send(body, { [this.#field]: key }))) this.#acknowledged.push(body);
        else this.#failed.add(body);
        do await sleep(PAUSE_MS); while (this.#sending && this.#acknowledged.length > this.consumer.seen.length + WINDOW);
      }
    });
  }

  /** Waits until a message that is sent from now on has arrived. */
  async flows() {
    const from = this.#acknowledged.length + SENDERS.length;
    await until(`messages to flow through ${this.fixture.name}`, () => {
      const fresh = new Set(this.#acknowledged.slice(from));
      return this.consumer.seen.some(({ body }) => fresh.has(body));
    }, 200);
  }

  async stop() {
    this.#sending = false;
    await Promise.all(this.#senders);
  }

  async verify(t) {
    await this.fixture.drained();
    t.diagnostic(`${this.#acknowledged.length} sends acknowledged, ${this.#failed.size} failed; ${this.consumer.seen.length} deliveries`);
    for (const key of KEYS) {
      const ofKey = (body) => body[0] === key;
      expectInOrder(bodies(this.consumer.seen).filter(ofKey), this.#acknowledged.filter(ofKey), this.#failed);
    }
  }
}

module.exports = { Stream, expectInOrder };
