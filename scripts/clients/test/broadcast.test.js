// Each consumer of a broadcast group gets every message that is sent while it is connected.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { Fixture, attempts, bodies } = require('../lib/fixture');
const { until } = require('../lib/wait');

const numbered = (prefix) => Array.from({ length: 10 }, (_, i) => `${prefix}-${i}`);
const distinct = (messages) => [...new Set(bodies(messages))].sort();

describe('a broadcast group', () => {
  const cluster = new Cluster();
  /** One setup for each language: its fixture, a producer, a simple consumer and two push consumers. */
  const setups = LANGUAGES.map((language) => ({ language }));
  const drivers = [];
  const newDriver = (language) => drivers[drivers.push(new Driver(language, cluster.folder)) - 1];
  const each = (work) => Promise.all(setups.map(work));
  const clients = async ({ fixture }) => (await cluster.describe('group', fixture.name)).broadcast_clients;

  /** Sends until each message is acknowledged, so one may be stored twice. */
  async function send({ producer }, texts) {
    for (const body of texts) await until(`a send of ${body}`, () => producer.send(body).catch(() => {}));
  }

  /** Waits until the three consumers have had these, and checks that they have had no others. */
  async function expectAll(setup, texts) {
    await until(`${setup.fixture.name}'s simple consumer`, async () => {
      for (const message of await setup.simple.receive(32, 10_000).catch(() => [])) await setup.simple.ack(message).then(() => setup.simple.seen.push(message), () => {});
      return distinct(setup.simple.seen).length >= texts.length;
    });
    for (const consumer of [setup.simple, setup.push, setup.failing]) {
      await until(`${setup.fixture.name}'s push consumers`, () => distinct(consumer.seen).length >= texts.length);
      assert.deepEqual(distinct(consumer.seen), texts.toSorted());
    }
  }

  before(async () => {
    for (const setup of setups) setup.driver = newDriver(setup.language);
    await cluster.grow(3);
    const leader = await cluster.leader();
    const addresses = [leader, ...cluster.nodes.filter((node) => node !== leader)].map((node) => node.address);
    await each(async (setup) => {
      setup.fixture = new Fixture(cluster, setup.driver, { endpoints: setup.language.takesList ? addresses.join(';') : leader.address, timeout: 20_000 });
      setup.producer = await setup.fixture.create('normal', '--broadcast', '--max-attempts', '3', '--backoff', '100ms');
    });
  });
  after(async () => {
    await Promise.all(drivers.map((driver) => driver.kill()));
    await cluster.stop();
  });

  test('gives a consumer what is sent once it has started, and nothing older', () => each(async (setup) => {
    await setup.producer.send('old');
    setup.push = await setup.fixture.open('push');
    setup.failing = await setup.fixture.open('push', { handler: ({ body }) => (body === 'poison' && !setup.fixed ? 'failure' : 'success') });
    setup.simple = await setup.fixture.open('simple', { skipSettings: true });
    await send(setup, numbered('first'));
    await expectAll(setup, numbered('first'));
  }));

  test('retries a message, and redrives it, for the consumer that failed it alone', () => each(async (setup) => {
    const poisons = ({ seen }) => attempts(seen.filter(({ body }) => body === 'poison'));
    await setup.producer.send('poison');
    await expectAll(setup, [...numbered('first'), 'poison']);
    assert.equal((await setup.fixture.deadLetters()).length, 1);
    setup.fixed = true;
    await cluster.ferry('dlq', 'redrive', setup.fixture.name);
    await setup.fixture.drained();
    assert.deepEqual([setup.simple, setup.push, setup.failing].map(poisons), [['poison#1'], ['poison#1'], ['poison#1', 'poison#2', 'poison#3', 'poison#1']]);
  }));

  test('misses nothing across kill -9 of the leader', async () => {
    const leader = await cluster.leader();
    await each((setup) => send(setup, numbered('before')));
    await Promise.all([leader.kill(), each((setup) => send(setup, numbered('during')))]);
    await each(async (setup) => {
      await send(setup, numbered('after'));
      await expectAll(setup, ['poison', ...['first', 'before', 'during', 'after'].flatMap(numbered)]);
      assert.equal(await clients(setup), 3);
    });
    await leader.start();
  });

  test('drops a consumer that shuts down at once, and a dead one after its timeout', async () => {
    await each(async (setup) => {
      const victim = newDriver(setup.language);
      await setup.fixture.open('simple', {}, victim);
      await victim.kill();
      await Promise.all([setup.push.close(), setup.simple.close()]);
      await until(`the goodbyes of ${setup.fixture.name}`, async () => await clients(setup) === 2, 500);

      await setup.producer.send('for the dead');
      assert.ok((await cluster.describe('group', setup.fixture.name)).backlog > 0);
      await cluster.ferry('group', 'update', setup.fixture.name, '--broadcast-timeout', '1s');
      await setup.fixture.drained();
      assert.equal(await clients(setup), 1);
      assert.ok(bodies(setup.failing.seen).includes('for the dead'));
    });
    // A late call from a consumer that had shut down would have made it rejoin, and count as a second
    // departure.
    const leader = await cluster.leader();
    const departures = ['goodbye', 'silence'].map((reason) => leader.metric(`ferry_broadcast_departures_total{reason="${reason}"}`));
    assert.deepEqual(await Promise.all(departures), [2 * setups.length, setups.length]);
    await cluster.verify();
  });
});
