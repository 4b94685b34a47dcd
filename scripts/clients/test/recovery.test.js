// State reaches a node that joins late, and survives the death of every node.
const assert = require('node:assert/strict');
const { test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Ledger } = require('../lib/ledger');
const { inParallel, until } = require('../lib/wait');

const SNAPSHOTS = 'ferry_corrections_total{cause="snapshot"}';
const CRASHES = 'ferry_corrections_total{cause="crash"}';
const DAY = 86_400_000;
// Small enough that a thousand messages compact the Raft log several times.
const COMPACT_EARLY = ['--checkpoint-bytes', '65536', '--trailing-bytes', '16384'];

test('a node that joins after the log was compacted catches up by snapshot', async (t) => {
  const cluster = new Cluster(COMPACT_EARLY);
  t.after(() => cluster.stop());
  await cluster.grow(2);
  const [normal, delayed] = [new Ledger('normal'), new Ledger('delayed')];
  const producer = await cluster.producer(cluster.nodes[0].address, [normal.topic, delayed.topic]);
  await inParallel(200, 16, () => delayed.send(producer, 8000));
  await inParallel(2000, 16, () => normal.send(producer));
  await cluster.closeClients();

  await cluster.grow(3);
  const joiner = cluster.nodes[2];
  assert.ok(await joiner.metric(SNAPSHOTS) > 0, 'the joiner installed no snapshot');
  await cluster.verify();

  // As the leader, it serves from its own copy.
  await cluster.ferry('cluster', 'transfer', joiner.name);
  await until('the joiner to lead', async () => (await cluster.leader()) === joiner);
  for (const ledger of [delayed, normal]) await ledger.drainAndCheck(cluster, await cluster.consumer(joiner.address, ledger.topic, ledger.topic));
  await cluster.verify();
});

test('kill -9 of all three nodes loses no message, timer or ack', async (t) => {
  const cluster = new Cluster(COMPACT_EARLY);
  t.after(() => cluster.stop());
  await cluster.grow(3);
  const { address } = cluster.nodes[0];
  const [normal, delayed, far] = [new Ledger('normal'), new Ledger('delayed'), new Ledger('far')];
  const producer = await cluster.producer(address, [normal.topic, delayed.topic, far.topic]);
  const normalConsumer = await cluster.consumer(address, 'normal', normal.topic);
  const delayedConsumer = await cluster.consumer(address, 'delayed', delayed.topic);
  await inParallel(100, 16, () => far.send(producer, DAY));
  await inParallel(1000, 16, () => normal.send(producer));
  await normal.drainAndCheck(cluster, normalConsumer);
  await inParallel(1000, 16, () => normal.send(producer));
  // Some fall due while the cluster is down, and some after it is back.
  await inParallel(500, 16, (i) => delayed.send(producer, 20 * i));

  const killed = Date.now();
  await Promise.all(cluster.nodes.map((node) => node.kill()));
  assert.ok([...delayed.sent.values()].some(({ due }) => due > killed), 'the kill found no timer pending');
  await Promise.all(cluster.nodes.map((node) => node.start()));
  await cluster.verify();

  for (const node of cluster.nodes) assert.equal(await node.metric(CRASHES), 1);
  assert.equal((await cluster.describe('group', 'normal')).backlog, normal.sent.size - normal.stored.size, 'acks were lost');
  // The clients from before the kill carry on.
  await normal.send(producer);
  await delayed.drainAndCheck(cluster, delayedConsumer);
  await normal.drainAndCheck(cluster, normalConsumer);
  const { timers_pending: pending, next_offset: fired } = await cluster.describe('topic', far.topic);
  assert.deepEqual({ pending, fired }, { pending: 100, fired: 0 });
});
