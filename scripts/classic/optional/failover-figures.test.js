// Measures what each fault costs each client, on its defaults and with a shorter pollNameServerInterval, or in Go more retries.
// Plain Java also runs with sendLatencyFaultEnable.
// ROUNDS says how often (3). Each round starts new clients, so the fault comes at the worst time: some 5 s after
// their first routes, which they refresh every 30 s.
const os = require('node:os');
const { after, describe, test } = require('node:test');

const { CLIENTS, JAVA4, JAVA5 } = require('../lib/clients');
const { FAULTS, FREEZES, GO_RETRIES, underTraffic } = require('../lib/faults');
const { Drivers } = require('../lib/fixture');
const { Site } = require('../lib/site');
const { describeCost } = require('../lib/traffic');

const LOADS = CLIENTS.flatMap((client) => [
  { client },
  { client, options: client.routeInterval ? { routeInterval: 2000 } : GO_RETRIES },
  ...[JAVA4, JAVA5].includes(client) ? [{ client, options: { latencyFaults: true } }] : [],
]);

describe('failover figures', () => {
  const drivers = new Drivers(os.tmpdir());
  after(() => drivers.kill());

  for (const [name, fault] of Object.entries({ ...FAULTS, ...FREEZES }).filter(([title]) => title.match(process.env.ONLY ?? ''))) {
    for (let round = 1; round <= Number(process.env.ROUNDS ?? 3); round++) {
      test(`${name}, round ${round}`, async (t) => {
        const site = new Site();
        t.after(() => site.stop());
        await site.start();
        for (const { client, options, plain, selector } of await underTraffic(site, drivers, LOADS, fault)) {
          const load = `${client.name}, ${options ? JSON.stringify(options) : 'defaults'}`;
          t.diagnostic(`${load}, plain: ${describeCost(plain)}`);
          t.diagnostic(`${load}, selector: ${describeCost(selector)}`);
        }
      });
    }
  }
});
