// Every client through the death of a node and through a planned restart, on its defaults but for GO_RETRIES.
// Each fault has a cluster of its own. That of the restart has two shards.
const assert = require('node:assert/strict');
const os = require('node:os');
const { after, describe, test } = require('node:test');

const { CLIENTS, GO } = require('../lib/clients');
const { FAULTS, GO_RETRIES, underTraffic } = require('../lib/faults');
const { Drivers } = require('../lib/fixture');
const { Site } = require('../lib/site');
const { describeCost } = require('../lib/traffic');

describe('failover', { concurrency: true }, () => {
  const drivers = new Drivers(os.tmpdir());
  after(() => drivers.kill());

  for (const [name, fault] of Object.entries(FAULTS).filter(([title]) => title.match(process.env.ONLY ?? ''))) {
    const planned = name === 'a rolling restart';
    test(`${name} loses nothing, and fails no ${planned ? '' : 'plain '}send`, async (t) => {
      const site = new Site({ split: planned });
      t.after(() => site.stop());
      await site.start();
      const loads = CLIENTS.map((client) => ({ client, options: client === GO && !planned ? GO_RETRIES : {} }));
      const costs = await underTraffic(site, drivers, loads, fault);
      for (const { client, plain, selector } of costs) {
        t.diagnostic(`${client.name}, plain: ${describeCost(plain)}`);
        t.diagnostic(`${client.name}, selector: ${describeCost(selector)}`);
      }
      for (const { client, plain, selector } of costs) {
        assert.equal(plain.failed, 0, `${client.name}: ${plain.error}`);
        if (planned) assert.equal(selector.failed, 0, `${client.name}: ${selector.error}`);
      }
    });
  }
});
