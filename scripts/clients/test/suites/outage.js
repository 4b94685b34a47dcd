// Each node in turn is made the leader and killed, under the clients of every
// language. So each client loses its access point and the node it talks to,
// whichever it picked.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../../lib/driver');
const { Scene, attempts } = require('../../lib/scene');
const { sleep, until } = require('../../lib/wait');

const KEYS = ['a', 'b', 'c'];
/** How far sending may run ahead of consuming. */
const WINDOW = 60;
/** A lease that nothing renews ends after this. */
const LEASE_MS = 30_000;

/** A producer that numbers the messages of each key, and a push consumer of them. */
class Stream {
  acknowledged = [];
  failed = new Set();
  #sending = true;
  #senders = [];

  /** field is messageGroup or liteTopic. */
  constructor(field) {
    this.field = field;
  }

  async open(scene) {
    const lite = this.field === 'liteTopic';
    this.scene = scene;
    this.producer = await (lite ? scene.create('lite') : scene.create('fifo', '--fifo'));
    this.consumer = await scene.open(lite ? 'lite-push' : 'push');
    if (lite) for (const key of KEYS) await this.consumer.subscribe(key);
  }

  start() {
    this.#senders = KEYS.map(async (key) => {
      for (let i = 0; this.#sending; i++) {
        const body = `${key}${i}`;
        await this.producer.send(body, { [this.field]: key }).then(() => this.acknowledged.push(body), () => this.failed.add(body));
        do await sleep(10); while (this.#sending && this.acknowledged.length > this.consumer.seen.length + WINDOW);
      }
    });
  }

  /** Waits until a message that is sent from now on has arrived. */
  async flows() {
    const from = this.acknowledged.length + KEYS.length;
    await until(`messages to flow through ${this.scene.name}`, () => {
      const fresh = new Set(this.acknowledged.slice(from));
      return this.consumer.seen.some(({ body }) => fresh.has(body));
    });
  }

  async stop() {
    this.#sending = false;
    await Promise.all(this.#senders);
  }
}

/**
 * Each way has a title, a language, and a function that gives its access point once
 * the cluster is up. A way with no such function goes through a load balancer.
 */
module.exports = (cluster, ways) => describe('kill -9 of three leaders in turn', { concurrency: true }, () => {
  const drivers = new Map();
  const languages = [...new Set(ways.map(({ language }) => language))];
  const casts = ways.map((way) => ({ ...way, fifo: new Stream('messageGroup'), lite: new Stream('liteTopic') }));
  const streams = casts.flatMap(({ fifo, lite }) => [fifo, lite]);
  /** The last to be killed stays down for the tests. */
  let down;
  let lastKill;

  async function prepare(cast) {
    if (!cast.accessPoint) cast.balancer = await cluster.balancer();
    const endpoints = cast.balancer?.address ?? cast.accessPoint();
    const scene = (timeout) => new Scene(cluster, drivers.get(cast.language), { endpoints, timeout });
    // These are the first calls of a cold process. The rest keep the client's default time-out.
    cast.holding = scene(60_000);
    await (await cast.holding.create('normal')).send('slow');
    const released = new Promise((resolve) => (cast.release = () => resolve('success')));
    cast.holder = await cast.holding.open('push', { handler: () => released });

    cast.deciding = scene();
    cast.half = await (await cast.deciding.create('transaction')).begin('half');
    await cast.fifo.open(scene());
    await cast.lite.open(scene());
    await cast.holder.called(1);
  }

  async function revive() {
    const node = down;
    down = undefined;
    await node?.start();
    await node?.ready();
  }

  before(async () => {
    for (const language of languages) drivers.set(language, new Driver(language, cluster.folder));
    await cluster.grow(3);
    await Promise.all(casts.map(prepare));
    for (const stream of streams) stream.start();
    await Promise.all(streams.map((stream) => stream.flows()));

    for (const node of cluster.nodes) {
      await revive();
      await until(`${node.name} to lead`, async () => {
        if ((await cluster.leader()) === node) return true;
        await cluster.ferry('cluster', 'transfer', node.name);
        return false;
      });
      await node.kill();
      down = node;
      lastKill = Date.now();
      await Promise.all(streams.map((stream) => stream.flows()));
    }
    await Promise.all(streams.map((stream) => stream.stop()));
  });
  after(async () => {
    await Promise.all([...streams.map((stream) => stream.stop()), ...[...drivers.values()].map((driver) => driver.kill())]);
    await revive().then(() => cluster.verify()).finally(() => cluster.stop());
  });

  for (const cast of casts) {
    const name = `${cast.language.name}, ${cast.title}`;
    for (const kind of ['fifo', 'lite']) {
      test(`${name}: every acknowledged ${kind} message arrives, in order`, async (t) => {
        const { acknowledged, failed, consumer, scene } = cast[kind];
        await scene.drained();
        t.diagnostic(`${acknowledged.length} sends acknowledged, ${failed.size} failed; ${consumer.seen.length} deliveries`);
        for (const key of KEYS) {
          // A failed send may have been stored, at any point. A message whose ack was lost may repeat, but not later.
          const arrived = consumer.seen.map(({ body }) => body).filter((body) => body[0] === key && !failed.has(body));
          assert.deepEqual(arrived.filter((body, i) => body !== arrived[i - 1]), acknowledged.filter((body) => body[0] === key));
        }
      });
    }

    test(`${name}: a message that a push handler holds throughout is not sent again`, async () => {
      // Past any lease that the last leader may have granted afresh.
      await sleep(Math.max(0, lastKill + LEASE_MS + 5000 - Date.now()));
      assert.equal((await cluster.describe('group', cast.holding.name)).in_flight, 1);
      cast.release();
      await cast.holding.drained();
      assert.deepEqual(attempts(cast.holder.seen), ['slow#1']);
    });

    test(`${name}: a transaction begun before can be committed after`, async () => {
      await cast.half.commit();
      const [message] = await (await cast.deciding.open('simple')).take(1);
      assert.equal(message.id, cast.half.id);
    });

    if (!cast.accessPoint) {
      test(`${name}: its producer has not gone around it`, async () => {
        const [passed, body] = [cast.balancer.bytes, 'x'.repeat(200_000)];
        await cast.fifo.producer.send(body, { messageGroup: 'x' });
        assert.ok(cast.balancer.bytes - passed > body.length, `only ${cast.balancer.bytes - passed} bytes went through`);
      });
    }
  }

  for (const language of languages.filter(({ takesList, listsOverTLS }) => takesList && (listsOverTLS || !cluster.secured))) {
    test(`${language.name}: clients start from a list of addresses that has a dead node`, async () => {
      const scene = new Scene(cluster, drivers.get(language), { endpoints: cluster.nodes.map((node) => node.address).reverse().join(';') });
      await (await scene.create('normal')).send('hello');
      assert.deepEqual(attempts(await (await scene.open('push')).called(1)), ['hello#1']);
    });
  }
});
