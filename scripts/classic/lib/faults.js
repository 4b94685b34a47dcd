// The faults of the failover tests, and a run of one under traffic.
const { Fixture } = require('./fixture');
const { startTraffic } = require('./traffic');

/** @typedef {import('../../clients/lib/cluster').Cluster} Cluster */
/** @typedef {import('../../clients/lib/node').Node} Node */

/** Go retries on the next queue, even of a dead node. With a retry for each of a node's queues, it reaches the next node. */
const GO_RETRIES = { sendRetries: 16 };

/**
 * A fault may return what undoes it.
 * @typedef {(cluster: Cluster) => Promise<(() => unknown) | void>} Fault
 */

/** @param {Node} node */
async function kill(node) {
  await node.kill();
  return () => node.start();
}

/** @param {Node} node */
function freeze(node) {
  node.signal('SIGSTOP');
  return () => node.signal('SIGCONT');
}

/** @type {Record<string, Fault>} */
const FAULTS = {
  'kill -9 of the leader': (cluster) => cluster.leader().then(kill),
  'kill -9 of a follower': (cluster) => cluster.follower().then(kill),
  'a rolling restart': async (cluster) => {
    for (const node of cluster.nodes) {
      await cluster.ferry('cluster', 'can-stop', node.name, '--wait', '60s');
      await node.stop();
      await node.start();
      await node.ready();
    }
  },
};

/**
 * These fail some sends of every client on its defaults, and take long.
 * @type {Record<string, Fault>}
 */
const FREEZES = {
  'a frozen leader': (cluster) => cluster.leader().then(freeze),
  'a frozen follower': (cluster) => cluster.follower().then(freeze),
};

/**
 * Runs a fault under the traffic of several clients, checks that nothing was lost, and returns what it cost each.
 * A killed or frozen node stays so until every client has recovered.
 * @param {import('./site').Site} site
 * @param {import('./fixture').Drivers} drivers
 * @param {{ client: import('./clients').Classic, options?: Partial<import('./options').Options> }[]} loads
 * @param {Fault} fault
 */
async function underTraffic(site, drivers, loads, fault) {
  const fixtures = loads.map(({ client }) => new Fixture(site, drivers, client));
  const traffic = await Promise.all(loads.map(({ options }, index) => startTraffic(fixtures[index], options)));
  const streams = traffic.flatMap(Object.values);
  try {
    await Promise.all(streams.map((stream) => stream.flowing()));
    const since = Date.now();
    const undo = await fault(site.cluster);
    await Promise.all(streams.map((stream) => stream.flowing()));
    await Promise.all(streams.map((stream) => stream.finish()));
    if (undo) await undo();
    await site.cluster.verify();
    await Promise.all(streams.map(({ consumer }) => site.drained(consumer.topic)));
    return traffic.map(({ plain, selector }, index) => ({ ...loads[index], plain: plain.cost(since), selector: selector.cost(since) }));
  } finally {
    await Promise.all(streams.map((stream) => stream.stop()));
    await Promise.all(fixtures.map((fixture) => fixture.close()));
  }
}

module.exports = { FAULTS, FREEZES, GO_RETRIES, underTraffic };
