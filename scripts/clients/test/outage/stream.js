// A producer that numbers the messages of each key, and a push consumer of them.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/scene');
const { sleep, until } = require('../../lib/wait');

/** Each sender takes its keys in turn. A reply that a kill loses holds up only some of them, for a lease. */
const SENDERS = ['abcd', 'efgh', 'ijkl'];
const KEYS = [...SENDERS.join('')];
/** How far sending may run ahead of consuming. */
const WINDOW = 300;
/** The whole suite must leave a busy machine time to keep the clients' deadlines. */
const PAUSE_MS = 250;

/** Checks that one key's acknowledged messages all arrived, in order. */
function expectInOrder(arrived, acknowledged, failed) {
  // A failed send may have been stored, at any point. A message whose ack was lost may repeat, but not later.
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

  async open(scene) {
    const lite = this.#field === 'liteTopic';
    this.scene = scene;
    this.producer = await (lite ? scene.create('lite') : scene.create('fifo', '--fifo'));
    this.consumer = await scene.open(lite ? 'lite-push' : 'push');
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
    await until(`messages to flow through ${this.scene.name}`, () => {
      const fresh = new Set(this.#acknowledged.slice(from));
      return this.consumer.seen.some(({ body }) => fresh.has(body));
    }, 200);
  }

  async stop() {
    this.#sending = false;
    await Promise.all(this.#senders);
  }

  async verify(t) {
    await this.scene.drained();
    t.diagnostic(`${this.#acknowledged.length} sends acknowledged, ${this.#failed.size} failed; ${this.consumer.seen.length} deliveries`);
    for (const key of KEYS) {
      const ofKey = (body) => body[0] === key;
      expectInOrder(bodies(this.consumer.seen).filter(ofKey), this.#acknowledged.filter(ofKey), this.#failed);
    }
  }
}

module.exports = { Stream, expectInOrder };
