// When the Go client cannot start, both the client and the node report why.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../lib/driver');
const { PUSH_ONLY } = require('../lib/languages');
const { Fixture } = require('../lib/fixture');
const { SecuredCluster } = require('../lib/secured');

describe('a Go consumer that is refused', { concurrency: true }, () => {
  const cluster = new SecuredCluster();
  const driver = new Driver(PUSH_ONLY.find(({ name }) => name === 'go'), cluster.folder);
  const fixture = () => new Fixture(cluster, driver, { endpoints: cluster.nodes[0].address });

  before(() => cluster.grow(1));
  after(() => driver.kill().finally(() => cluster.stop()));

  for (const kind of ['simple', 'push']) {
    test(`${kind}: a bad group name ends its start`, async () => {
      const user = await cluster.userWithGrant('consume', '*', '--group', '*');
      const options = { kind, endpoints: cluster.nodes[0].address, topic: 'orders', group: 'my.group', ...user };
      await assert.rejects(driver.open(options), /ILLEGAL_CONSUMER_GROUP.*my\.group/);
    });

    test(`${kind}: so does having no grant on its group`, async () => {
      await assert.rejects(fixture().open(kind, await cluster.userWithGrant('consume', '*', '--group', 'other')), /FORBIDDEN.*group/);
      const [node] = cluster.nodes;
      assert.match(fs.readFileSync(node.log, 'utf8'), /a client cannot work: problem=settings_refused language=go version=5\.1\.4 address=127\./);
    });
  }
});
