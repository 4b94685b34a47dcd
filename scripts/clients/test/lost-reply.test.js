// A push consumer keeps the messages that reached it, and only those. The tests
// wait out a lease, so all run at once.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES, PUSH_ONLY } = require('../lib/languages');
const { TcpProxy } = require('../lib/ports');
const { Fixture, attempts, bodies } = require('../lib/fixture');
const { sleep } = require('../lib/wait');

const FIRST_LEASE_MS = 30_000;
/** Under TLS the proxy can recognize a reply only by its size. */
const LARGE = 'x'.repeat(8000);

describe('a push reply', { concurrency: true }, () => {
  const cluster = new Cluster();
  const drivers = new Map();
  let endpoints;

  before(async () => {
    for (const language of [...LANGUAGES, ...PUSH_ONLY]) drivers.set(language.name, new Driver(language, cluster.folder));
    await cluster.grow(2);
    endpoints = (await cluster.follower()).address;
  });
  after(async () => {
    await Promise.all([...drivers.values()].map((driver) => driver.kill()));
    await cluster.stop();
  });

  const newFixture = () => new Fixture(cluster, drivers.get('node'), { endpoints, timeout: 20_000 });

  for (const { name } of [...LANGUAGES, ...PUSH_ONLY]) {
    test(`${name}: that is lost comes again, in order, and spends no attempt`, async (t) => {
      const fixture = newFixture();
      const producer = await fixture.create('fifo', '--max-attempts', '1');
      const mapping = await TcpProxy.open([endpoints]);
      t.after(() => mapping.close());
      const consumer = await fixture.open('push', { endpoints: mapping.address }, drivers.get(name));
      await producer.send('before', { messageGroup: 'order-42' });
      await consumer.called(1);
      await fixture.drained();

      const reset = mapping.resetAtReply(LARGE.length);
      await producer.send(LARGE, { messageGroup: 'order-42' });
      await reset;
      const lostAt = Date.now();
      await producer.send('after', { messageGroup: 'order-42' });
      const calls = await consumer.called(3);
      t.diagnostic(`came again after ${calls[1].at - lostAt} ms`);
      assert.deepEqual(attempts(calls), ['before#1', `${LARGE}#1`, 'after#1']);
    });
  }

  // With a full cache the consumer does not poll again, and a new poll is the usual sign that a reply was lost.
  for (const [name, cache] of [...[...LANGUAGES, ...PUSH_ONLY].map((language) => [language.name]), ['go', 1]]) {
    test(`${name}: that arrived stays with a slow handler${cache ? ' whose cache is full' : ''}`, async () => {
      const fixture = newFixture();
      await (await fixture.create('normal')).send('slow');
      const handler = () => sleep(FIRST_LEASE_MS + 3000, 'success');
      const holder = await fixture.open('push', { cache, handler }, drivers.get(name));
      await holder.called(1);
      const rival = await fixture.open('push');
      await handler();
      assert.deepEqual([bodies(holder.seen), rival.seen], [['slow'], []]);
      await fixture.drained();
    });
  }
});
