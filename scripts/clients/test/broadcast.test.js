// Each consumer of a broadcast group gets every message that is sent while it is connected.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { Scene, attempts, bodies } = require('../lib/scene');
const { until } = require('../lib/wait');

const numbered = (prefix) => Array.from({ length: 10 }, (_, i) => `${prefix}-${i}`);
const distinct = (messages) => [...new Set(bodies(messages))].sort();

describe('a broadcast group', () => {
  const cluster = new Cluster();
  /** One for each language: its scene, a producer, a simple consumer and two push consumers. */
  const casts = LANGUAGES.map((language) => ({ language }));
  const drivers = [];
  const newDriver = (language) => drivers[drivers.push(new Driver(language, cluster.folder)) - 1];
  const each = (work) => Promise.all(casts.map(work));
  const clients = async ({ scene }) => (await cluster.describe('group', scene.name)).broadcast_clients;

  /** Sends until each message is acknowledged, so one may be stored twice. */
  async function send({ producer }, texts) {
    for (const body of texts) await until(`a send of ${body}`, () => producer.send(body).catch(() => {}));
  }

  /** Waits until the three consumers have had these, and checks that they have had no others. */
  async function expectAll(cast, texts) {
    await until(`${cast.scene.name}'s simple consumer`, async () => {
      for (const message of await cast.simple.receive(32, 10_000).catch(() => [])) await cast.simple.ack(message).then(() => cast.simple.seen.push(message), () => {});
      return distinct(cast.simple.seen).length >= texts.length;
    });
    for (const consumer of [cast.simple, cast.push, cast.failing]) {
      await until(`${cast.scene.name}'s push consumers`, () => distinct(consumer.seen).length >= texts.length);
      assert.deepEqual(distinct(consumer.seen), texts.toSorted());
    }
  }

  before(async () => {
    for (const cast of casts) cast.driver = newDriver(cast.language);
    await cluster.grow(3);
    const leader = await cluster.leader();
    const addresses = [leader, ...cluster.nodes.filter((node) => node !== leader)].map((node) => node.address);
    await each(async (cast) => {
      cast.scene = new Scene(cluster, cast.driver, { endpoints: cast.language.takesList ? addresses.join(';') : leader.address, timeout: 20_000 });
      cast.producer = await cast.scene.create('normal', '--broadcast', '--max-attempts', '3', '--backoff', '100ms');
    });
  });
  after(async () => {
    await Promise.all(drivers.map((driver) => driver.kill()));
    await cluster.stop();
  });

  test('gives a consumer what is sent once it has started, and nothing older', () => each(async (cast) => {
    await cast.producer.send('old');
    cast.push = await cast.scene.open('push');
    cast.failing = await cast.scene.open('push', { handler: ({ body }) => (body === 'poison' && !cast.mended ? 'failure' : 'success') });
    cast.simple = await cast.scene.open('simple', { hasty: true });
    await send(cast, numbered('first'));
    await expectAll(cast, numbered('first'));
  }));

  test('retries a message, and redrives it, for the consumer that failed it alone', () => each(async (cast) => {
    const poisons = ({ seen }) => attempts(seen.filter(({ body }) => body === 'poison'));
    await cast.producer.send('poison');
    await expectAll(cast, [...numbered('first'), 'poison']);
    assert.equal((await cast.scene.deadLetters()).length, 1);
    cast.mended = true;
    await cluster.ferry('dlq', 'redrive', cast.scene.name);
    await cast.scene.drained();
    assert.deepEqual([cast.simple, cast.push, cast.failing].map(poisons), [['poison#1'], ['poison#1'], ['poison#1', 'poison#2', 'poison#3', 'poison#1']]);
  }));

  test('misses nothing across kill -9 of the leader', async () => {
    const leader = await cluster.leader();
    await each((cast) => send(cast, numbered('before')));
    await Promise.all([leader.kill(), each((cast) => send(cast, numbered('during')))]);
    await each(async (cast) => {
      await send(cast, numbered('after'));
      await expectAll(cast, ['poison', ...['first', 'before', 'during', 'after'].flatMap(numbered)]);
      assert.equal(await clients(cast), 3);
    });
    await leader.start();
  });

  test('drops a consumer that shuts down at once, and a dead one after its timeout', async () => {
    await each(async (cast) => {
      const doomed = newDriver(cast.language);
      await cast.scene.open('simple', {}, doomed);
      await doomed.kill();
      await Promise.all([cast.push.close(), cast.simple.close()]);
      await until(`the goodbyes of ${cast.scene.name}`, async () => await clients(cast) === 2, 500);

      await cast.producer.send('for the dead');
      assert.ok((await cluster.describe('group', cast.scene.name)).backlog > 0);
      await cluster.ferry('group', 'update', cast.scene.name, '--broadcast-timeout', '1s');
      await cast.scene.drained();
      assert.equal(await clients(cast), 1);
      assert.ok(bodies(cast.failing.seen).includes('for the dead'));
    });
    // A late call of a consumer that had shut down would have given it a second place to lose.
    const leader = await cluster.leader();
    const departures = ['goodbye', 'silence'].map((reason) => leader.metric(`ferry_broadcast_departures_total{reason="${reason}"}`));
    assert.deepEqual(await Promise.all(departures), [2 * casts.length, casts.length]);
    await cluster.verify();
  });
});
