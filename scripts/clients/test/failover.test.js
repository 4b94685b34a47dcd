// A client survives the loss of any one node, and no acknowledged message is lost or duplicated.
const assert = require('node:assert/strict');
const { test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Ledger } = require('../lib/ledger');
const { TcpProxy } = require('../lib/ports');
const { inParallel, until } = require('../lib/wait');

const COUNT = 10_000;

test('10,000 normal and 10,000 delayed messages outlive kill -9 of the leader', async (t) => {
  const cluster = new Cluster();
  t.after(() => cluster.stop());
  await cluster.grow(3);
  const leader = await cluster.leader();
  const [normal, delayed] = [new Ledger('normal'), new Ledger('delayed')];
  const producer = await cluster.producer(leader.address, [normal.topic, delayed.topic]);
  const normalConsumer = await cluster.consumer(leader.address, 'normal', normal.topic);
  const delayedConsumer = await cluster.consumer(leader.address, 'delayed', delayed.topic);

  // Timers are watched all along, since only a waiting consumer can see one early.
  let sending = true;
  const watch = async () => {
    while (sending) await delayed.receive(delayedConsumer);
  };
  const send = inParallel(2 * COUNT, 64, (i) => (i % 2 ? delayed.send(producer, 100 + ((i * 7919) % 12_000)) : normal.send(producer)));
  const progress = () => ({
    normal: normal.sent.size, delayed: delayed.sent.size, inFlight: normal.inFlight + delayed.inFlight, fired: delayed.stored.size,
  });
  let atKill;
  const kill = async () => {
    // Each step restarts the timeout, so only a stall fails.
    for (let sent = 500; sent <= COUNT * 0.4; sent += 500) await until(`${sent} sends`, () => normal.sent.size >= sent);
    assert.equal((await cluster.leader()).name, leader.name, 'the access point no longer leads');
    atKill = progress();
    await leader.kill();
  };
  await Promise.all([send.finally(() => (sending = false)), watch(), watch(), kill()]);

  t.diagnostic(`at the kill: ${JSON.stringify(atKill)}`);
  assert.ok(atKill.inFlight > 0 && atKill.normal < COUNT * 0.9 && atKill.delayed < COUNT * 0.9, 'the kill missed the sending');
  assert.ok(atKill.fired > 0 && atKill.fired < atKill.delayed, 'the kill missed the firing');
  assert.deepEqual([normal.sent.size, delayed.sent.size], [COUNT, COUNT]);

  // The consumers finish while their access point is still dead.
  await delayed.drainAndCheck(cluster, delayedConsumer);
  await normal.drainAndCheck(cluster, normalConsumer);
  t.diagnostic(`sends that failed: ${normal.unknown + delayed.unknown}; least lateness: ${delayed.leastLateness} ms`);

  await leader.start();
  await cluster.verify();
});

// A kill seldom falls between a send's commit and its reply, so this test arranges it.
test('a send whose reply died with the leader is stored once', async (t) => {
  const cluster = new Cluster();
  t.after(() => cluster.stop());
  await cluster.grow(3);
  const [leader, follower] = [await cluster.leader(), await cluster.follower()];
  const mapping = await TcpProxy.open([follower.address]);
  t.after(() => mapping.close());
  const ledger = new Ledger('resent');
  const producer = await cluster.producer(mapping.address, [ledger.topic], { requestTimeout: 60_000 });
  await ledger.send(producer);

  mapping.dropReplies();
  const sends = Promise.all([ledger.send(producer), ledger.send(producer, 3000)]);
  await until('both sends to be stored', async () => {
    const topic = await cluster.describe('topic', ledger.topic);
    return topic.next_offset + topic.timers_pending === 3;
  });
  assert.equal(ledger.inFlight, 2, 'a reply got through');
  await leader.kill();
  mapping.cut();
  await sends;

  assert.equal(ledger.unknown, 0, 'the client did not repeat the sends itself');
  await ledger.drainAndCheck(cluster, await cluster.consumer(follower.address, 'resent', ledger.topic));
});

test('sends go on while the access point is frozen', async (t) => {
  const cluster = new Cluster();
  t.after(() => cluster.stop());
  await cluster.grow(3);
  const frozen = await cluster.follower();
  const ledger = new Ledger('frozen');
  const producer = await cluster.producer(frozen.address, [ledger.topic]);
  await inParallel(30, 1, () => ledger.send(producer));

  frozen.signal('SIGSTOP');
  await inParallel(30, 1, () => ledger.send(producer));
  assert.equal(ledger.unknown, 0, 'the client\'s own retries were not enough');

  frozen.signal('SIGCONT');
  await cluster.verify();
  await ledger.drainAndCheck(cluster, await cluster.consumer(frozen.address, 'frozen', ledger.topic));
});

test('clients carry on through a clean restart of each node in turn', async (t) => {
  const cluster = new Cluster();
  t.after(() => cluster.stop());
  await cluster.grow(3);
  const ledger = new Ledger('rolling');
  const producer = await cluster.producer(cluster.nodes[0].address, [ledger.topic]);
  const consumer = await cluster.consumer(cluster.nodes[0].address, 'rolling', ledger.topic);

  let rolling = true;
  const meanwhile = async (work) => {
    while (rolling) await work();
  };
  const roll = async () => {
    for (const node of cluster.nodes) {
      await node.stop();
      const before = ledger.stored.size;
      await until(`deliveries while ${node.name} is down`, () => ledger.stored.size > before + 50);
      await node.start();
      await node.ready();
    }
  };
  await Promise.all([
    roll().finally(() => (rolling = false)), meanwhile(() => ledger.send(producer)), meanwhile(() => ledger.receive(consumer)),
  ]);
  t.diagnostic(`sends that failed: ${ledger.unknown} of ${ledger.unknown + ledger.sent.size}`);
  await ledger.drainAndCheck(cluster, consumer);
  await cluster.verify();
});
