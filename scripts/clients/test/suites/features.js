// Every message type and consumer type that each client has, through a follower of
// three nodes. The tests mostly wait, so all run at once.
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../../lib/driver');
const { CLIENTS } = require('../../lib/languages');

const FULL_DRIVERS = CLIENTS.filter(({ fullDriver }) => fullDriver);
const FEATURES = ['sending', 'push', 'transactions', 'lite', 'listed'];
// Some 250 clients start together, which a small machine cannot do within the default timeout of 3 s.
const TIMEOUT_MS = 60_000;

/** Fixture is the class that makes each test's topic. more names additional files of ../features. */
module.exports = (cluster, Fixture, ...more) => describe('features', { concurrency: true }, () => {
  const drivers = new Map();
  let endpoints;

  before(async () => {
    for (const language of FULL_DRIVERS) drivers.set(language, new Driver(language, cluster.folder));
    await cluster.grow(3);
    for (let shards = 1; shards < Fixture.shards; shards++) await cluster.ferry('shard', 'add');
    await cluster.ferry('cluster', 'set', 'txn-check-after=2s', 'txn-check-every=3s');
    endpoints = (await cluster.follower()).address;
    // A cold JVM would get too small a share of a busy machine, once all the tests have begun.
    for (const driver of drivers.values()) await new Fixture(cluster, driver, { endpoints, timeout: TIMEOUT_MS }).create('normal');
  });
  after(async () => {
    await Promise.all([...drivers.values()].map((driver) => driver.kill()));
    await cluster.verify().finally(() => cluster.stop());
  });

  for (const language of FULL_DRIVERS) {
    const scenario = (title, runScenario) => test(`${language.name}: ${title}`, (t) =>
      runScenario(new Fixture(cluster, drivers.get(language), { endpoints, timeout: TIMEOUT_MS }), t));
    for (const feature of [...FEATURES, ...more]) require(`../features/${feature}`)(scenario, language);
  }
});
