// Clients in two namespaces use the same names, and share nothing.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES, PUSH_ONLY } = require('../lib/languages');
const { Fixture, bodies } = require('../lib/fixture');
const { until } = require('../lib/wait');

const HOUR = 3_600_000;
const shown = (messages) => messages.map(({ topic, body }) => [topic, body]);

describe('namespaces', { concurrency: true }, () => {
  const cluster = new Cluster();
  const drivers = new Map();
  let endpoints;

  before(async () => {
    for (const language of [...LANGUAGES, PUSH_ONLY[0]]) drivers.set(language.name, new Driver(language, cluster.folder));
    await cluster.grow(1);
    await cluster.ferry('cluster', 'set', 'txn-check-after=1s', 'txn-check-every=2s');
    endpoints = cluster.nodes[0].address;
  });
  after(async () => {
    await Promise.all([...drivers.values()].map((driver) => driver.kill()));
    await cluster.stop();
  });

  /** runScenario gets a fixture, and a function that opens a client of one kind in each of prod and staging. */
  const scenario = (name, title, runScenario) => test(`${name}: ${title}`, () => {
    const fixture = new Fixture(cluster, drivers.get(name), { endpoints, timeout: 30_000 });
    return runScenario(fixture, (kind, ...more) => Promise.all(['prod', 'staging'].map((namespace) => fixture.open(kind, { ...more[0], namespace }, more[1]))));
  });

  for (const { name } of LANGUAGES) {
    scenario(name, 'messages and timers', async (fixture, both) => {
      const [[prod, staging], consumers] = await Promise.all([both('producer'), both('simple')]);
      const timer = { keys: ['order-42'], due: Date.now() + HOUR };
      const { handle } = await prod.send('timeout', timer);
      await staging.send('timeout', timer);
      await assert.rejects(staging.recall(handle));
      await staging.recall('key:order-42');
      assert.equal((await cluster.describe('topic', `prod%${fixture.name}`)).timers_pending, 1);
      await prod.recall(handle);

      await Promise.all([prod.send('real'), staging.send('trial')]);
      for (const [i, body] of ['real', 'trial'].entries()) {
        const messages = await consumers[i].take(1);
        assert.deepEqual(shown([...messages, ...await consumers[i].receive()]), [[fixture.name, body]]);
        await consumers[i].change(messages[0], HOUR);
        await consumers[i].ack(messages[0]);
      }
      await fixture.drained(`prod%${fixture.name}`);
    });

    scenario(name, 'transactions and their checks', async (fixture, both) => {
      const [[prod, staging], consumers] = await Promise.all([both('producer', { handler: () => 'commit' }), both('simple')]);
      await Promise.all([prod.begin('real'), staging.begin('trial').then(({ commit }) => commit())]);
      assert.deepEqual([bodies(await consumers[0].take(1)), bodies(await consumers[1].take(1))], [['real'], ['trial']]);
      assert.deepEqual(shown(prod.seen.slice(0, 1)), [[fixture.name, 'real']]);
      assert.ok(!bodies(staging.seen).includes('real'));
    });

    scenario(name, 'lite topics', async (fixture, both) => {
      const [[prod, staging], consumers] = await Promise.all([both('producer'), both('lite-push')]);
      await Promise.all(consumers.map((consumer) => consumer.subscribe('alice')));
      await Promise.all([prod.send('real', { liteTopic: 'alice' }), staging.send('trial', { liteTopic: 'alice' })]);
      await Promise.all(consumers.map((consumer) => consumer.called(1)));
      await Promise.all(['prod', 'staging'].map((namespace) => fixture.drained(`${namespace}%${fixture.name}`)));
      assert.deepEqual(consumers.map(({ seen }) => shown(seen)), [[[fixture.name, 'real']], [[fixture.name, 'trial']]]);
    });
  }

  for (const { name } of [...LANGUAGES, PUSH_ONLY[0]]) {
    scenario(name, 'push consumers and their dead letters', async (fixture, both) => {
      await cluster.ferry('group', 'create', `prod%${fixture.name}`, '--fifo', '--max-attempts', '1');
      const node = drivers.get('node');
      const [[prod, staging], consumers] = await Promise.all([
        both('producer', {}, node), both('push', { handler: ({ body }) => (body === 'real' ? 'failure' : 'success') }),
      ]);
      await Promise.all([prod.send('real'), staging.send('trial')]);
      await until('a dead letter', async () => (await cluster.describe('group', `prod%${fixture.name}`)).dead_letters === 1, 500);
      await consumers[1].called(1);
      await fixture.drained(`staging%${fixture.name}`);
      assert.deepEqual(consumers.map(({ seen }) => shown(seen)), [[[fixture.name, 'real']], [[fixture.name, 'trial']]]);

      const letters = { topic: `%DLQ%${fixture.name}`, group: `${fixture.name}-undertaker` };
      const dlqConsumer = await fixture.open('push', { ...letters, namespace: 'prod' });
      assert.deepEqual(shown(await dlqConsumer.called(1)), [[letters.topic, 'real']]);
      assert.deepEqual(await (await fixture.open('simple', { ...letters, namespace: 'staging' }, node)).receive(), []);
    });
  }
});
