// Runs the scenarios of ../scenarios for each client, all at once, since they mostly wait.
const fs = require('node:fs');
const { after, before, describe, test } = require('node:test');

const { sleep } = require('../../clients/lib/wait');

const { local } = require('./clients');
const { Drivers, Fixture } = require('./fixture');

/** Between the starts of one client's scenarios, so that they do not all want the CPU at once. */
const STAGGER_MS = 600;

/**
 * Each file of scenarios exports a function that is given this, and the client.
 * @callback Scenario
 * @param {string} title
 * @param {(fixture: Fixture, t: import('node:test').TestContext) => Promise<void>} run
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
    before(async () => {
      await site.start();
      await Promise.all(clients.map((client) => new Fixture(site, drivers, client).warmUp()));
    });
    after(() => drivers.kill().then(() => site.stop()));

    for (const client of clients) {
      let count = 0;
      /** @type {Scenario} */
      const scenario = (name, run) => {
        if (!only.test(name)) return;
        const fixture = new Fixture(site, drivers, client);
        const delay = STAGGER_MS * count++;
        test(`${fixture.name}: ${name}`, async (t) => {
          t.after(() => fixture.close());
          await sleep(delay);
          await site.provide(fixture.name);
          await run(fixture, t);
        });
      };
      for (const file of files) require(local(`scenarios/${file}`))(scenario, client, site);
    }
  });
}

module.exports = { suite };
