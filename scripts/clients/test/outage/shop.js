// One producer and one simple consumer on a default topic: orders that are kept in
// order, timers of which every other is recalled, and transactions of which every
// other is rolled back.
const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');

const { sleep, until } = require('../../lib/wait');
const { expectInOrder } = require('./stream');

const PAUSE_MS = 200;
/** Far longer than a send and its recall can take, with their retries. */
const DELAY_MS = 25_000;
/** A message whose reply was lost comes again after this. */
const INVISIBLE_MS = 5000;

class Shop {
  /** The bodies that must arrive, that must not, and that may. */
  #owed = new Set();
  #withdrawn = new Set();
  #unsure = new Set();
  /** The application's own record of its transactions, by body. */
  #decisions = new Map();
  #dues = new Map();
  #arrivals = [];
  #acked = new Set();
  #afterAck = [];
  /** How many rounds each loop has done. */
  #rounds = new Map();
  #sending = true;
  #receiving = true;
  #senders = [];
  #language;
  #calls;

  constructor(language, calls) {
    this.#language = language;
    this.#calls = calls;
  }

  async open(fixture) {
    this.fixture = fixture;
    this.producer = await this.newProducer();
    this.consumer = await fixture.open('simple');
  }

  newProducer(options = {}) {
    return this.fixture.open('producer', { ...options, handler: ({ body }) => this.#decisions.get(body) });
  }

  start() {
    this.#senders = [this.#order, this.#schedule, this.#transact].map(async (step) => {
      for (let i = 0; this.#sending; i++) {
        this.#rounds.set(step, i);
        await step.call(this, i);
        await sleep(PAUSE_MS);
      }
    });
    this.#consume();
  }

  /**
   * If the client does not retry sends, the application must, and must keep the id so that the retry is
   * deduplicated.
   */
  async #send(op, body, send) {
    const id = randomUUID();
    const sent = await (this.#language.resends ? this.#calls.once(op, () => send({})) : this.#calls.repeated(op, () => send({ id })));
    if (!sent) this.#unsure.add(body);
    return sent?.result;
  }

  async #order(i) {
    const body = `order ${i}`;
    if (await this.#send('send', body, (more) => this.producer.send(body, { messageGroup: 'orders', ...more }))) this.#owed.add(body);
  }

  async #schedule(i) {
    // Python and Rust send whole seconds.
    const body = `timer ${i}`, due = Math.ceil((Date.now() + DELAY_MS) / 1000) * 1000;
    this.#dues.set(body, due);
    const timer = await this.#send('send', body, (more) => this.producer.send(body, { due, ...more }));
    if (!timer) return;
    if (i % 2 === 0 || !this.#language.recalls) this.#owed.add(body);
    else if (await this.#calls.repeated('recall', () => this.producer.recall(timer.handle))) this.#withdrawn.add(body);
    else this.#unsure.add(body);
  }

  async #transact(i) {
    const body = `transaction ${i}`;
    this.#decisions.set(body, 'unknown');
    const half = await this.#send('begin', body, (more) => this.producer.begin(body, more));
    const decision = half && i % 2 === 0 ? 'commit' : 'rollback';
    this.#decide(body, decision);
    // The transaction checker decides what is left open here.
    if (half) await (this.#language.decidesAgain ? this.#calls.repeated('end', half[decision]) : this.#calls.once('end', half[decision]));
  }

  #decide(body, decision) {
    this.#decisions.set(body, decision);
    this.#unsure.delete(body);
    (decision === 'commit' ? this.#owed : this.#withdrawn).add(body);
  }

  /** Begins a transaction that only the checker can commit. */
  async leaveOpen(body) {
    this.#decide(body, 'commit');
    return (await this.producer.begin(body)).id;
  }

  async #consume() {
    for (let i = 0; this.#receiving; i++) {
      this.#rounds.set(this.#consume, i);
      const received = await this.#calls.once('receive', () => this.consumer.receive(32, INVISIBLE_MS));
      await Promise.all((received?.result ?? []).map(async (message) => {
        this.#arrivals.push(message);
        if (this.#acked.has(message.body)) this.#afterAck.push(message.body);
        if (await this.#calls.repeated('ack', () => this.consumer.ack(message))) this.#acked.add(message.body);
      }));
      if (!received) await sleep(PAUSE_MS);
    }
  }

  /** Waits until each loop has done a whole round from now on. */
  async flows() {
    const from = new Map(this.#rounds);
    await until(`every loop of ${this.fixture.name} to go on`, () => [...this.#rounds].every(([loop, i]) => i >= from.get(loop) + 2), 200);
  }

  /** The consumer goes on until close. */
  async stop() {
    this.#sending = false;
    await Promise.all(this.#senders);
  }

  close() {
    this.#receiving = false;
  }

  async verify(t) {
    const { cluster, name } = this.fixture;
    await until(`all that ${name} is owed`, () => [...this.#owed].every((body) => this.#acked.has(body)), 500);
    await until(`${name} to have no timers or open transactions`, async () => {
      const [topic, open] = await Promise.all([cluster.describe('topic', name), cluster.ferry('txn', 'list')]);
      return topic.timers_pending === 0 && open.every((transaction) => transaction.topic !== name);
    }, 1000);
    await this.fixture.drained();
    t.diagnostic(`${this.#owed.size} arrived, and ${this.#withdrawn.size} were recalled or rolled back`);

    const arrived = this.#arrivals.map(({ body }) => body);
    assert.deepEqual(arrived.filter((body) => !this.#owed.has(body) && !this.#unsure.has(body)), [], 'these were recalled or rolled back');
    assert.deepEqual(this.#afterAck, [], 'these came again after their ack');
    assert.deepEqual(this.#arrivals.filter(({ body, at }) => at < this.#dues.get(body)), [], 'these came early');
    const isOrder = (body) => body.startsWith('order');
    expectInOrder(arrived.filter(isOrder), [...this.#owed].filter(isOrder), this.#unsure);
  }
}

module.exports = { Shop };
