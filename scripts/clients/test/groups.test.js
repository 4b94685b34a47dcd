// Isolation between the consumers of one group, and between groups, when consumers differ in their filters,
// crash, hang, or lose their group. The tests mostly wait, so all run at once.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES, PUSH_ONLY } = require('../lib/languages');
const { Fixture, attempts, bodies } = require('../lib/fixture');
const { inParallel, sleep, until } = require('../lib/wait');

const FIRST_LEASE_MS = 30_000;
const numbered = (prefix, length) => Array.from({ length }, (_, i) => `${prefix}-${i}`);
const never = () => new Promise(() => {});

describe('a group', { concurrency: true }, () => {
  const cluster = new Cluster();
  const drivers = new Map();
  let endpoints;

  before(async () => {
    for (const language of [...LANGUAGES, PUSH_ONLY[0]]) drivers.set(language.name, new Driver(language, cluster.folder));
    await cluster.grow(2);
    endpoints = (await cluster.follower()).address;
  });
  after(async () => {
    await Promise.all([...drivers.values()].map((driver) => driver.kill()));
    await cluster.verify().finally(() => cluster.stop());
  });

  const newFixture = (name) => new Fixture(cluster, drivers.get(name), { endpoints, timeout: 60_000 });

  for (const { name } of LANGUAGES) {
    test(`${name}: keeps what a consumer's filter wants, even before its first poll`, async () => {
      const fixture = newFixture(name), [paid, refunded] = [numbered('paid', 10), numbered('refunded', 10)];
      const producer = await fixture.create('normal');
      const [old, wider] = await Promise.all(['paid', 'paid || refunded'].map((tags) => fixture.open('simple', { tags })));
      await until('both filters', async () => (await cluster.describe('group', fixture.name)).topics[0]?.filters.length === 2, 500);
      for (const [i, body] of refunded.entries()) {
        await producer.send(body, { tag: 'refunded' });
        await producer.send(paid[i], { tag: 'paid' });
      }
      assert.deepEqual(bodies(await old.take(paid.length)), paid);
      assert.equal((await cluster.describe('group', fixture.name)).backlog, paid.length + refunded.length);
      assert.deepEqual(bodies(await wider.take(refunded.length)), refunded);
    });

    test(`${name}: delivers every message through a rolling change of filter`, async () => {
      const fixture = newFixture(name), refunded = numbered('refunded', 40);
      const producer = await fixture.create('normal');
      const [old, wider] = await Promise.all(['paid', 'paid || refunded'].map((tags) => fixture.open('push', { tags })));
      await until('both to poll', async () => await producer.send('paid', { tag: 'paid' }) && old.seen.length > 0 && wider.seen.length > 0);
      for (const body of refunded) await producer.send(body, { tag: 'refunded' });
      await fixture.drained();
      const refunds = ({ seen }) => bodies(seen).filter((body) => body !== 'paid').sort();
      assert.deepEqual([refunds(old), refunds(wider)], [[], refunded.sort()]);
    });

    test(`${name}: gives a lite consumer the name that it subscribes to, and no part of it`, async () => {
      const fixture = newFixture(name);
      const producer = await fixture.create('lite');
      for (const liteTopic of ['4', '2', '42']) await producer.send(`for ${liteTopic}`, { liteTopic });
      const consumer = await fixture.open('lite-push');
      await consumer.subscribe('42');
      assert.deepEqual(bodies(await consumer.called(1)), ['for 42']);
    });

    test(`${name}: that is deleted gives its lite consumer nobody else's messages`, async () => {
      const fixture = newFixture(name);
      const producer = await fixture.create('lite');
      const consumer = await fixture.open('lite-push');
      await consumer.subscribe('alice');
      await producer.send('for alice', { liteTopic: 'alice' });
      await consumer.called(1);
      await fixture.drained();
      await cluster.ferry('group', 'delete', fixture.name, '--yes');
      await producer.send('for bob', { liteTopic: 'bob' });
      const group = await until('a poll to make the group again', () => cluster.describe('group', fixture.name).catch(() => {}), 500);
      await producer.send('for carol', { liteTopic: 'carol' });
      await consumer.subscribe('carol');
      // The new group starts at the oldest message, so alice's may come again.
      const others = () => attempts(consumer.seen.filter(({ liteTopic }) => liteTopic !== 'alice'));
      await until('another message', () => others().length > 0);
      assert.deepEqual([others(), group.lite_parent], [['for carol#1'], fixture.name]);
      await consumer.subscribe('bob');
      await until('the message for bob', () => others().length > 1);
      assert.deepEqual(others(), ['for carol#1', 'for bob#1']);
    });
  }

  // The broker takes 12 s to detect each crash of the other clients.
  for (const language of LANGUAGES.filter(({ name }) => name !== 'python')) {
    test(`${language.name}: dead-letters only the message that crashes its consumer`, async (t) => {
      const fixture = newFixture('node'), healthy = numbered('healthy', 200), handled = new Set();
      const producer = await fixture.create('normal', '--max-attempts', '2', '--backoff', '1s');
      await producer.send('poison');
      await inParallel(healthy.length, 8, (i) => producer.send(healthy[i]));

      const isOver = () => cluster.describe('group', fixture.name).then((group) => group.backlog === 0 && group.dead_letters > 0);
      let driver, crashed = true, crashes = 0;
      t.after(() => driver.kill());
      while (!await isOver()) {
        assert.ok(crashes < 10, 'the poison is never given up');
        if (crashed) {
          crashed = false;
          const own = driver = new Driver(language, cluster.folder);
          const handler = async ({ body }) => {
            if (body !== 'poison') return sleep(50).then(() => handled.add(body) && 'success');
            crashes++;
            crashed = true;
            return own.kill().then(never);
          };
          await fixture.open('push', { handler }, own).catch((error) => assert.ok(crashed, error));
        }
        await until('a crash, or the end', () => crashed || isOver(), 500);
      }
      t.diagnostic(`it crashed ${crashes} times`);
      assert.deepEqual(bodies(await cluster.ferry('dlq', 'list', fixture.name)), ['poison']);
      assert.equal(handled.size, healthy.length);
    });
  }

  // The longer hold is past the first lease, and so bounds a renewal.
  for (const [name, holdMs] of [...[...LANGUAGES, PUSH_ONLY[0]].map((language) => [language.name, 5000]), ['java', FIRST_LEASE_MS + 5000]]) {
    test(`${name}: takes a message from a handler that hangs, after a --max-hold of ${holdMs} ms`, async () => {
      const fixture = newFixture('node');
      const producer = await fixture.create('normal', '--max-hold', `${holdMs}ms`, '--backoff', '1s');
      const consumer = await fixture.open('push', { handler: () => (consumer.seen.length === 1 ? never() : 'success') }, drivers.get(name));
      const sentAt = Date.now();
      await producer.send('work');
      const [, again] = await consumer.called(2);
      assert.deepEqual(attempts([again]), ['work#2']);
      assert.ok(again.at - sentAt >= holdMs, `it came again after ${again.at - sentAt} ms`);
      await fixture.drained();
    });
  }
});
