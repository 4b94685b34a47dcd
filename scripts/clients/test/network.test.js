// Clients behind a port mapping or a load balancer, and over TLS.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { randomBytes } = require('node:crypto');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { after, before, describe, test } = require('node:test');

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'tls-'));
const [cert, key] = [path.join(folder, 'cert.pem'), path.join(folder, 'key.pem')];
execFileSync('openssl', [
  'req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-days', '2', '-out', cert, '-keyout', key,
  '-subj', '/CN=Ferry test', '-addext', 'subjectAltName=IP:127.0.0.1',
], { stdio: 'pipe' });
// The client has no option for a CA. gRPC reads this when it is loaded.
process.env.GRPC_DEFAULT_SSL_ROOTS_FILE_PATH = cert;

const { Cluster } = require('../lib/cluster');
const { Ledger } = require('../lib/ledger');
const { TcpProxy } = require('../lib/ports');
const { inParallel } = require('../lib/wait');

describe('network', () => {
  const cluster = new Cluster(['--tls-cert', cert, '--tls-key', key]);
  before(() => cluster.grow(3));
  after(() => cluster.stop());

  /** Sends and receives through a proxy to targets, and checks that no call bypassed it. */
  async function roundTripThrough(t, targets, topic, options) {
    const mapping = await TcpProxy.open(targets.map((node) => node.address));
    t.after(() => mapping.close());
    const producer = await cluster.producer(mapping.address, [topic], options);
    const body = randomBytes(100_000);
    for (let i = 0; i < 3; i++) {
      const receipt = await producer.send({ topic: `${topic}-large`, body });
      assert.equal(receipt.endpoints.facade, mapping.address);
    }
    assert.ok(mapping.bytes > 3 * body.length, `only ${mapping.bytes} bytes went through the mapping`);
    const ledger = new Ledger(topic);
    await inParallel(50, 8, () => ledger.send(producer));
    await ledger.drainAndCheck(cluster, await cluster.consumer(mapping.address, topic, topic, options));
    assert.equal(ledger.unknown, 0);
    assert.ok(mapping.connections >= targets.length, 'a node behind the mapping was never used');
    await cluster.closeClients();
  }

  test('through a port mapping to a follower', async (t) => roundTripThrough(t, [await cluster.follower()], 'mapped'));

  // Under TLS each of the client's channels has its own connection, so its calls
  // are spread over the nodes.
  test('through a load balancer, over TLS', (t) => roundTripThrough(t, cluster.nodes, 'balanced', { sslEnabled: true }));

  test('over TLS, outliving the access point when the nodes share a certificate', async () => {
    const accessPoint = await cluster.follower();
    const ledger = new Ledger('secure');
    const producer = await cluster.producer(accessPoint.address, [ledger.topic], { sslEnabled: true });
    const consumer = await cluster.consumer(accessPoint.address, 'secure', ledger.topic, { sslEnabled: true });
    await inParallel(50, 8, () => ledger.send(producer));
    await accessPoint.kill();
    await inParallel(50, 8, () => ledger.send(producer));
    await ledger.drainAndCheck(cluster, consumer);
    await accessPoint.start();
    await cluster.verify();
  });
});
