// A killed node can leave a client with an unread reply followed by a TCP reset. The client's next write then
// hits the reset before any read does. See ../keepalive.js.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { Fixture, bodies } = require('../lib/fixture');
const { SecuredCluster } = require('../lib/secured');
const { until } = require('../lib/wait');

/** Reading this makes the client write twice, to widen its windows. */
const LONG = 'x'.repeat(60_000);

describe('a TLS connection that is reset just after a reply', { concurrency: true }, () => {
  const cluster = new SecuredCluster();
  let sender;

  before(async () => {
    sender = new Driver(LANGUAGES.find(({ name }) => name === 'node'), cluster.folder);
    await cluster.grow(1);
  });
  after(async () => {
    await sender.kill();
    await cluster.stop();
  });

  for (const language of LANGUAGES) {
    test(`${language.name}: a push consumer goes on`, async (t) => {
      const driver = new Driver(language, cluster.folder);
      t.after(() => driver.kill());
      const balancer = await cluster.balancer();
      const fixture = new Fixture(cluster, sender, { endpoints: cluster.nodes[0].address, timeout: 20_000 });
      const producer = await fixture.create('normal');
      const consumer = await fixture.open('push', { endpoints: balancer.address }, driver);
      await producer.send('before');
      await fixture.drained();

      await driver.pausedDuring(async () => {
        await producer.send(LONG);
        await until('the open poll to be answered', async () => (await cluster.describe('group', fixture.name)).in_flight === 1);
        balancer.reset();
      });
      const resetAt = Date.now();
      await producer.send('after');
      await fixture.drained();
      t.diagnostic(`went on after ${consumer.seen.at(-1).at - resetAt} ms`);
      assert.deepEqual(new Set(bodies(consumer.seen)), new Set(['before', LONG, 'after']));
    });
  }
});
