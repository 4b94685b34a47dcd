// Runs the scenarios of ../scenarios for each client, all at once, since they mostly wait.
const fs = require('node:fs');
const { after, before, describe, test } = require('node:test');

const { sleep } = require('../../clients/lib/wait');

const { local } = require('./clients');
const { Drivers, Fixture } = require('./fixture');

/** The least time between the starts of two scenarios. */
const STAGGER_MS = 150;

/**
 * Each file of scenarios exports a function that is given this, and the client.
 * @callback Scenario
 * @param {string} title
 * @param {(fixture: Fixture, t: import('node:test').TestContext) => Promise<void>} run
 * @param {{ slow?: boolean }} [options] one that waits for most of a minute starts early
 * @returns {void}
 */

/**
 * @param {string} title
 * @param {any} site
 * @param {import('./clients').Classic[]} clients
 * @param {string[]} files in ../scenarios
 */
function suite(title, site, clients, files = fs.readdirSync(local('scenarios'))) {
  const only = new RegExp(process.env.ONLY ?? '');
  describe(title, { concurrency: true, skip: clients.length === 0 }, () => {
    const drivers = new Drivers(site.folder);
    before(() => site.start());
    after(() => drivers.kill().then(() => site.stop()));

    /** @type {{ fixture: Fixture, name: string, run: Parameters<Scenario>[1], slow: boolean }[]} */
    const scenarios = [];
    for (const file of files) {
      for (const client of clients) {
        /** @type {Scenario} */
        const scenario = (name, run, { slow = false } = {}) => {
          if (only.test(name)) scenarios.push({ fixture: new Fixture(site, drivers, client), name, run, slow });
        };
        require(local(`scenarios/${file}`))(scenario, client, site);
      }
    }

    // A scenario starts only when the clients that the earlier ones have asked for have started.
    let admitted = Promise.resolve();
    for (const { fixture, name, run } of scenarios.sort((a, b) => Number(b.slow) - Number(a.slow))) {
      test(`${fixture.name}: ${name}`, async (t) => {
        t.after(() => fixture.close());
        admitted = admitted.then(() => sleep(STAGGER_MS)).then(() => drivers.inTurn(() => site.provide(fixture.name)));
        await admitted;
        await run(fixture, t);
      });
    }
  });
}

module.exports = { suite };
