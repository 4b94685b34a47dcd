// With clients of every language connected, each node in turn is killed as a follower, restarted, and killed as
// the leader. A client stays on a node until that fails, so in each round it loses its node, whichever it
// picked.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../../lib/driver');
const { CLIENTS } = require('../../lib/languages');
const { DefaultFixture, attempts, bodies } = require('../../lib/fixture');
const { sleep } = require('../../lib/wait');
const { Calls } = require('../outage/calls');
const { Faults } = require('../outage/faults');
const { Shop } = require('../outage/shop');
const { Stream } = require('../outage/stream');

/** A lease that nothing renews ends after this. */
const LEASE_MS = 30_000;
const FIRST_CHECK_MS = 6000;
/** For the first calls of a cold process. Later calls keep the client's default timeout. */
const COLD_MS = 60_000;

/** The kinds of access point. One is advised if docs/clients.md recommends it for a cluster. */
function accessPointsOf(cluster, language, hasBalancer, hasOneNode) {
  const ways = [];
  const takesList = language.takesList && (language.listsOverTLS || !cluster.secured);
  if (takesList) {
    ways.push({ title: 'given every node', advised: true, accessPoint: () => cluster.nodes.map((node) => node.address).join(';') });
  } else if (cluster.withClusterDns(language)) {
    ways.push({ title: 'given one name for all nodes', advised: true, accessPoint: () => cluster.clusterDnsName });
  } else {
    test(`${language.name}, given one name for all nodes`, { skip: 'it takes Linux, and unshare for a hosts file of its own' });
  }
  if (hasBalancer) ways.push({ title: 'through a load balancer', advised: true });
  if (hasOneNode) ways.push({ title: 'given one node', advised: false, accessPoint: () => cluster.nodes[2].address });
  const named = takesList ? language : cluster.withClusterDns(language) ?? language;
  // Node does all its handshakes on one thread, so each of its access points gets its own process.
  return ways.map((way) => ({ ...way, language: named, host: language.name === 'node' ? way : named }));
}

/**
 * Every client gets the access point that is advised for it. The named clients also get a load balancer, or one
 * node.
 */
module.exports = (cluster, { balancer = [], oneNode = [] }) => describe('kill -9 of each node, and a rolling restart', { concurrency: true }, () => {
  const faults = new Faults(cluster);
  const drivers = new Map();
  const setups = CLIENTS.flatMap((language) => accessPointsOf(cluster, language, balancer.includes(language.name), oneNode.includes(language.name)));
  const languages = [...new Set(setups.map(({ language }) => language))];
  for (const setup of setups) {
    setup.calls = new Calls(faults);
    if (setup.language.push) setup.fifo = new Stream('messageGroup', setup.calls);
    if (setup.language.lite) setup.lite = new Stream('liteTopic', setup.calls);
    if (setup.advised) setup.shop = new Shop(setup.language, setup.calls);
  }
  const loads = setups.flatMap(({ fifo, lite, shop }) => [fifo, lite, shop]).filter(Boolean);
  const flowing = () => Promise.all(loads.map((load) => load.flows()));

  const fixtureOf = (setup, timeout) => new DefaultFixture(cluster, drivers.get(setup.host), { endpoints: setup.endpoints, timeout });

  async function warm(setup) {
    if (!setup.accessPoint) setup.balancer = await cluster.balancer();
    setup.endpoints = setup.balancer?.address ?? setup.accessPoint();
    setup.holding = fixtureOf(setup, COLD_MS);
    await (await setup.holding.create('normal')).send('slow');
    if (setup.balancer) setup.sender = await fixtureOf(setup, COLD_MS).create('normal');
    if (setup.language.push) {
      const released = new Promise((resolve) => (setup.release = () => resolve('success')));
      setup.holder = await setup.holding.open('push', { handler: () => released });
    }
  }

  async function open(setup) {
    await setup.holder?.called(1);
    setup.deciding = fixtureOf(setup);
    setup.half = await (await setup.deciding.create('transaction')).begin('half');
    for (const load of [setup.fifo, setup.lite, setup.shop]) await load?.open(fixtureOf(setup));
  }

  /**
   * Checks that a transaction with no producer to check with stays open, with no check counted, and that a node
   * logs why.
   */
  async function expectNoCheck(id) {
    await sleep(FIRST_CHECK_MS + 2000);
    const { state, checks } = (await cluster.ferry('txn', 'list')).find(({ message_id: messageId }) => messageId === id);
    assert.deepEqual({ state, checks }, { state: 'open', checks: 0 });
    const logs = cluster.nodes.map(({ log }) => fs.readFileSync(log, 'utf8'));
    assert.ok(logs.some((log) => /problem=no_transaction_checks language=rust/.test(log)), 'no node has logged the problem');
  }

  before(async () => {
    for (const { host, language } of setups) if (!drivers.has(host)) drivers.set(host, new Driver(language, cluster.folder));
    await cluster.grow(3);
    // Clients start one at a time, and use the default timeout only once every process is warm.
    for (const setup of setups) await warm(setup);
    for (const setup of setups) await open(setup);
    for (const load of loads) load.start();
    await flowing();

    // The node that is killed last is the first in a list or DNS name, and stays down for the tests.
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
    for (const { shop } of setups) shop?.close();
    await Promise.all([...loads.map((load) => load.stop()), ...[...drivers.values()].map((driver) => driver.kill())]);
    await faults.restartKilled().then(() => cluster.verify()).finally(() => cluster.stop());
  });

  for (const setup of setups) {
    const { language, shop, calls } = setup;
    const name = `${language.name}, ${setup.title}`;
    for (const kind of ['fifo', 'lite']) {
      if (setup[kind]) test(`${name}: every acknowledged ${kind} message arrives, in order`, (t) => setup[kind].verify(t));
    }

    if (language.push) {
      test(`${name}: a message that a push handler holds throughout is not sent again`, async () => {
        // Wait out any lease that the last leader may have renewed.
        await sleep(Math.max(0, faults.leaderKilledAt + LEASE_MS + 5000 - Date.now()));
        assert.equal((await cluster.describe('group', setup.holding.name)).in_flight, 1);
        setup.release();
        await setup.holding.drained();
        assert.deepEqual(attempts(setup.holder.seen), ['slow#1']);
      });
    }

    test(`${name}: a transaction begun before can be committed after`, async () => {
      await setup.half.commit();
      const [message] = await (await setup.deciding.open('simple', { timeout: COLD_MS })).take(1);
      assert.equal(message.id, setup.half.id);
    });

    if (setup.advised) {
      test(`${name}: no call fails, but one of a kind that its user is told to repeat`, (t) => {
        t.diagnostic(calls.summary);
        assert.deepEqual(calls.failuresBeyond(language.mayFail), []);
      });

      test(`${name}: checks settle what is left open, and a simple consumer gets just what it should`, async (t) => {
        const id = await shop.leaveOpen('left open');
        if (language.checksResume === 'never') await expectNoCheck(id);
        if (language.checksResume !== 'soon') {
          const made = Date.now(), successor = await shop.newProducer({ timeout: COLD_MS });
          if (language.checksResume === 'never') t.diagnostic(`a new producer was asked after ${(await successor.called(1))[0].at - made} ms`);
        }
        await shop.verify(t);
      });
    }

    if (!setup.accessPoint) {
      test(`${name}: its producer has not gone around it`, async () => {
        const [passed, body] = [setup.balancer.bytes, 'x'.repeat(200_000)];
        await setup.sender.send(body);
        assert.ok(setup.balancer.bytes - passed > body.length, `only ${setup.balancer.bytes - passed} bytes went through`);
      });
    }
  }

  describe('while a node is down', { concurrency: 1 }, () => {
    for (const language of languages) {
      test(`${language.name}: a new process works, given what is advised or a node that is up`, async (t) => {
        const driver = new Driver(language, cluster.folder);
        t.after(() => driver.kill());
        const advised = setups.filter((setup) => setup.language === language && setup.advised).map(({ endpoints }) => endpoints);
        await Promise.all([...advised, cluster.nodes[2].address].map(async (endpoints) => {
          const fixture = new DefaultFixture(cluster, driver, { endpoints, timeout: COLD_MS });
          const producer = await fixture.create('normal');
          // A client that spread its calls over the nodes would meet the dead one.
          const sent = [...'abcdefghijkl'];
          for (const body of sent) await producer.send(body);
          const arrived = await (language.push ? (await fixture.open('push')).called(sent.length) : (await fixture.open('simple')).take(sent.length));
          assert.deepEqual(bodies(arrived).sort(), sent);
        }));
      });
    }
  });
});
