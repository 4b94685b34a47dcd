// The Node and Rust clients can send a body of 4 MiB, and cannot receive one.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { CLIENTS } = require('../lib/languages');
const { Fixture, attempts } = require('../lib/fixture');
const { until } = require('../lib/wait');

const LARGEST = 'x'.repeat(4 * 1024 * 1024);

describe('a message too large for its client', { concurrency: true }, () => {
  const cluster = new Cluster();
  let node, rust, java, follower;

  before(async () => {
    [node, rust, java] = ['node', 'rust', 'java'].map((wanted) => new Driver(CLIENTS.find(({ name }) => name === wanted), cluster.folder));
    await cluster.grow(2);
    follower = await cluster.follower();
  });
  after(async () => {
    await Promise.all([node.kill(), rust.kill(), java.kill()]);
    await cluster.stop();
  });

  const newFixture = () => new Fixture(cluster, node, { endpoints: follower.address, timeout: 20_000 });

  /** The command prints the whole body, so this only counts. */
  const deadLettered = (fixture) => until('a dead letter', async () => (await cluster.describe('group', fixture.name)).dead_letters === 1, 500);

  for (const name of ['node', 'rust']) {
    test(`fails alone in a simple consumer of ${name}, which is told why`, async () => {
      const fixture = newFixture();
      const producer = await fixture.create('normal', '--max-attempts', '1');
      await producer.send('before');
      const { id } = await producer.send(LARGEST);
      await producer.send('after');
      const consumer = await fixture.open('simple', {}, { node, rust }[name]);
      assert.deepEqual(attempts(await consumer.receive()), ['before#1']);
      await assert.rejects(consumer.receive(32, 1000), new RegExp(`${id}.* has 419\\d+ bytes, and this client can receive`));
      assert.deepEqual(attempts(await consumer.receive()), ['after#1']);
      await deadLettered(fixture);
    });
  }

  test('is dead-lettered for a push consumer, and its message group goes on', async () => {
    const fixture = newFixture();
    const producer = await fixture.create('fifo', '--fifo', '--max-attempts', '2', '--backoff', '100ms');
    const consumer = await fixture.open('push');
    for (const body of ['before', LARGEST, 'after']) await producer.send(body, { messageGroup: 'order-42' });
    assert.deepEqual(attempts(await consumer.called(2)), ['before#1', 'after#1']);
    await deadLettered(fixture);
  });

  test('waits for a Java consumer of the group, and spends no attempt', async () => {
    const fixture = newFixture();
    const producer = await fixture.create('normal', '--max-attempts', '1');
    const able = await fixture.open('simple', {}, java);
    await able.receive();
    const unable = await fixture.open('push');
    for (const body of [LARGEST, 'after']) await producer.send(body);
    assert.deepEqual(attempts(await unable.called(1)), ['after#1']);
    const [{ body, attempt }] = await able.take(1);
    assert.deepEqual([body.length, attempt], [LARGEST.length, 1]);
  });

  test('is not asked about as a transaction, and the checks of others go on', async () => {
    const fixture = newFixture();
    await cluster.ferry('cluster', 'set', 'txn-check-after=500ms', 'txn-check-every=1s');
    await cluster.ferry('topic', 'create', fixture.name, '--type', 'transaction');
    const unable = await fixture.open('producer', { handler: () => 'commit' });
    const { id } = await unable.begin(LARGEST);
    await unable.begin('small');
    assert.deepEqual((await unable.called(1)).map(({ body }) => body), ['small']);
    const able = await fixture.open('producer', { handler: () => 'commit' }, java);
    assert.equal((await able.called(1))[0].id, id);
    assert.equal(unable.seen.length, 1);
  });
});
