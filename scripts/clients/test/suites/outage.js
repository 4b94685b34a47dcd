// Under the clients of every language, each node in turn is killed as a follower, then
// restarted, and then killed as the leader. A client stays with a node until that
// goes, so in each round it loses the node that it talks to, whichever it picked.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../../lib/driver');
const { CLIENTS } = require('../../lib/languages');
const { DefaultScene, attempts, bodies } = require('../../lib/scene');
const { sleep } = require('../../lib/wait');
const { Calls } = require('../outage/calls');
const { Faults } = require('../outage/faults');
const { Shop } = require('../outage/shop');
const { Stream } = require('../outage/stream');

/** A lease that nothing renews ends after this. */
const LEASE_MS = 30_000;
const FIRST_CHECK_MS = 6000;
/** For the first calls of a cold process. The rest keep the client's default time-out. */
const COLD_MS = 60_000;

/** The access points. A way is advised if docs/clients.md gives it for a cluster. */
function waysOf(cluster, language, hasBalancer, hasOneNode) {
  const ways = [];
  const takesList = language.takesList && (language.listsOverTLS || !cluster.secured);
  if (takesList) {
    ways.push({ title: 'given every node', advised: true, accessPoint: () => cluster.nodes.map((node) => node.address).join(';') });
  } else if (cluster.knowingTheName(language)) {
    ways.push({ title: 'given one name for all nodes', advised: true, accessPoint: () => cluster.nameOfAll });
  } else {
    test(`${language.name}, given one name for all nodes`, { skip: 'it takes Linux, and unshare for a hosts file of its own' });
  }
  if (hasBalancer) ways.push({ title: 'through a load balancer', advised: true });
  if (hasOneNode) ways.push({ title: 'given one node', advised: false, accessPoint: () => cluster.nodes[2].address });
  const named = takesList ? language : cluster.knowingTheName(language) ?? language;
  // Node has one thread for all its handshakes, so each of its ways gets a process.
  return ways.map((way) => ({ ...way, language: named, host: language.name === 'node' ? way : named }));
}

/** Every client is given the access point that is advised for it. Those named are also given a load balancer, or one node. */
module.exports = (cluster, { balancer = [], oneNode = [] }) => describe('kill -9 of each node, and a rolling restart', { concurrency: true }, () => {
  const faults = new Faults(cluster);
  const drivers = new Map();
  const casts = CLIENTS.flatMap((language) => waysOf(cluster, language, balancer.includes(language.name), oneNode.includes(language.name)));
  const languages = [...new Set(casts.map(({ language }) => language))];
  for (const cast of casts) {
    cast.calls = new Calls(faults);
    if (cast.language.push) cast.fifo = new Stream('messageGroup', cast.calls);
    if (cast.language.lite) cast.lite = new Stream('liteTopic', cast.calls);
    if (cast.advised) cast.shop = new Shop(cast.language, cast.calls);
  }
  const loads = casts.flatMap(({ fifo, lite, shop }) => [fifo, lite, shop]).filter(Boolean);
  const flowing = () => Promise.all(loads.map((load) => load.flows()));

  const sceneOf = (cast, timeout) => new DefaultScene(cluster, drivers.get(cast.host), { endpoints: cast.endpoints, timeout });

  async function warm(cast) {
    if (!cast.accessPoint) cast.balancer = await cluster.balancer();
    cast.endpoints = cast.balancer?.address ?? cast.accessPoint();
    cast.holding = sceneOf(cast, COLD_MS);
    await (await cast.holding.create('normal')).send('slow');
    if (cast.balancer) cast.sender = await sceneOf(cast, COLD_MS).create('normal');
    if (cast.language.push) {
      const released = new Promise((resolve) => (cast.release = () => resolve('success')));
      cast.holder = await cast.holding.open('push', { handler: () => released });
    }
  }

  async function open(cast) {
    await cast.holder?.called(1);
    cast.deciding = sceneOf(cast);
    cast.half = await (await cast.deciding.create('transaction')).begin('half');
    for (const load of [cast.fifo, cast.lite, cast.shop]) await load?.open(sceneOf(cast));
  }

  /** Checks that a transaction which no producer can be asked about waits, with no check counted, and that a node says why. */
  async function expectNoCheck(id) {
    await sleep(FIRST_CHECK_MS + 2000);
    const { state, checks } = (await cluster.ferry('txn', 'list')).find(({ message_id: messageId }) => messageId === id);
    assert.deepEqual({ state, checks }, { state: 'open', checks: 0 });
    const logs = cluster.nodes.map(({ log }) => fs.readFileSync(log, 'utf8'));
    assert.ok(logs.some((log) => /problem=no_transaction_checks language=rust/.test(log)), 'no node has logged the problem');
  }

  before(async () => {
    for (const { host, language } of casts) if (!drivers.has(host)) drivers.set(host, new Driver(language, cluster.folder));
    await cluster.grow(3);
    // Clients start one at a time, and on the default time-out only once every process is warm.
    for (const cast of casts) await warm(cast);
    for (const cast of casts) await open(cast);
    for (const load of loads) load.start();
    await flowing();

    // The last to be killed is the first of a list or a name, and stays down for the tests.
    const killEach = async (role) => {
      for (const node of cluster.nodes.toReversed()) {
        await faults.kill(node, role);
        await flowing();
      }
    };
    await killEach('follower');
    await faults.restartInTurn();
    await flowing();
    await killEach('leader');
    await Promise.all(loads.map((load) => load.stop()));
  });
  after(async () => {
    for (const { shop } of casts) shop?.close();
    await Promise.all([...loads.map((load) => load.stop()), ...[...drivers.values()].map((driver) => driver.kill())]);
    await faults.revive().then(() => cluster.verify()).finally(() => cluster.stop());
  });

  for (const cast of casts) {
    const { language, shop, calls } = cast;
    const name = `${language.name}, ${cast.title}`;
    for (const kind of ['fifo', 'lite']) {
      if (cast[kind]) test(`${name}: every acknowledged ${kind} message arrives, in order`, (t) => cast[kind].verify(t));
    }

    if (language.push) {
      test(`${name}: a message that a push handler holds throughout is not sent again`, async () => {
        // Past any lease that the last leader may have granted afresh.
        await sleep(Math.max(0, faults.leaderKilledAt + LEASE_MS + 5000 - Date.now()));
        assert.equal((await cluster.describe('group', cast.holding.name)).in_flight, 1);
        cast.release();
        await cast.holding.drained();
        assert.deepEqual(attempts(cast.holder.seen), ['slow#1']);
      });
    }

    test(`${name}: a transaction begun before can be committed after`, async () => {
      await cast.half.commit();
      const [message] = await (await cast.deciding.open('simple', { timeout: COLD_MS })).take(1);
      assert.equal(message.id, cast.half.id);
    });

    if (cast.advised) {
      test(`${name}: no call fails, but one of a kind that its user is told to repeat`, (t) => {
        t.diagnostic(calls.summary);
        assert.deepEqual(calls.failuresBeyond(language.mayFail), []);
      });

      test(`${name}: checks settle what is left open, and a simple consumer gets just what it should`, async (t) => {
        const id = await shop.leaveOpen('left open');
        if (language.checksResume === 'never') await expectNoCheck(id);
        if (language.checksResume !== 'soon') {
          const made = Date.now(), heir = await shop.newProducer({ timeout: COLD_MS });
          if (language.checksResume === 'never') t.diagnostic(`a new producer was asked after ${(await heir.called(1))[0].at - made} ms`);
        }
        await shop.verify(t);
      });
    }

    if (!cast.accessPoint) {
      test(`${name}: its producer has not gone around it`, async () => {
        const [passed, body] = [cast.balancer.bytes, 'x'.repeat(200_000)];
        await cast.sender.send(body);
        assert.ok(cast.balancer.bytes - passed > body.length, `only ${cast.balancer.bytes - passed} bytes went through`);
      });
    }
  }

  describe('while a node is down', { concurrency: 1 }, () => {
    for (const language of languages) {
      test(`${language.name}: a new process works, given what is advised or a node that is up`, async (t) => {
        const driver = new Driver(language, cluster.folder);
        t.after(() => driver.kill());
        const advised = casts.filter((cast) => cast.language === language && cast.advised).map(({ endpoints }) => endpoints);
        await Promise.all([...advised, cluster.nodes[2].address].map(async (endpoints) => {
          const scene = new DefaultScene(cluster, driver, { endpoints, timeout: COLD_MS });
          const producer = await scene.create('normal');
          // A client that spread its calls over the nodes would meet the dead one.
          const sent = [...'abcdefghijkl'];
          for (const body of sent) await producer.send(body);
          const arrived = await (language.push ? (await scene.open('push')).called(sent.length) : (await scene.open('simple')).take(sent.length));
          assert.deepEqual(bodies(arrived).sort(), sent);
        }));
      });
    }
  });
});
