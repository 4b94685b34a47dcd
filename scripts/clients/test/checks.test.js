// A producer gets transaction checks soon after the node with its Telemetry stream has died, although its
// library would take minutes to open another stream.
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES, PUSH_ONLY } = require('../lib/languages');
const { TcpProxy } = require('../lib/ports');
const { Fixture } = require('../lib/fixture');
const { SecuredCluster } = require('../lib/secured');
const { until } = require('../lib/wait');

const [python, go] = ['python', 'go'].map((wanted) => [...LANGUAGES, ...PUSH_ONLY].find(({ name }) => name === wanted));
const HEARTBEATS = 'ferry_calls_total{code="OK",method="Heartbeat",service="MessagingService"}';
const everyNode = (cluster) => cluster.nodes.map((node) => node.address).join(';');

/** Begins a transaction, and has the checker commit it once stop has broken the stream. */
async function expectCheckBack(t, cluster, driver, endpoints, stop) {
  t.after(() => driver.kill());
  const fixture = new Fixture(cluster, driver, { endpoints, timeout: 20_000 });
  await cluster.ferry('topic', 'create', fixture.name);
  let answer = 'unknown';
  const producer = await fixture.open('producer', { handler: () => answer });
  await producer.begin('half');
  await producer.called(1);
  await stop();
  const stoppedAt = Date.now();
  answer = 'commit';
  await until('the commit', async () => (await cluster.describe('topic', fixture.name)).next_offset === 1, 500);
  t.diagnostic(`asked after ${producer.seen.at(-1).at - stoppedAt} ms`);
  await producer.send('its route still works');
}

async function form(cluster, size) {
  await cluster.grow(size);
  await cluster.ferry('cluster', 'set', 'txn-check-after=1s', 'txn-check-every=8s');
}

describe('checks after a stream has broken', { concurrency: true }, () => {
  for (const language of [go, python]) {
    test(`${language.name}, when its node is killed`, async (t) => {
      const cluster = new Cluster();
      t.after(() => cluster.stop());
      await form(cluster, 3);
      await expectCheckBack(t, cluster, new Driver(language, cluster.folder), everyNode(cluster), async () => {
        // Its heartbeats share a connection with its stream.
        const node = await until('a heartbeat', async () => {
          const counts = await Promise.all(cluster.nodes.map((each) => each.metric(HEARTBEATS)));
          return cluster.nodes[counts.findIndex((count) => count > 0)];
        });
        await node.kill();
      });
    });
  }

  describe('over TLS', { concurrency: true }, () => {
    const cluster = new SecuredCluster();
    before(() => form(cluster, 1));
    after(() => cluster.stop());

    test('python, through a load balancer', async (t) => {
      const balancer = await cluster.balancer();
      await expectCheckBack(t, cluster, new Driver(python, cluster.folder), balancer.address, () => balancer.cut());
    });

    const named = cluster.withClusterDns(python);
    test('python, given one name for all nodes', { skip: !named && 'it takes Linux, and unshare for a hosts file of its own' }, async (t) => {
      const mapping = await TcpProxy.open([cluster.nodes[0].address], cluster.nodes[0].address.replace(/:.*/, ''));
      t.after(() => mapping.close());
      const endpoints = cluster.clusterDnsName.replace(/:.*/, mapping.address.replace(/.*:/, ':'));
      await expectCheckBack(t, cluster, new Driver(named, cluster.folder), endpoints, () => mapping.cut());
    });
  });
});
