// Every message type and consumer type that each client has, through a follower of
// three nodes. The tests mostly wait, so all run at once.
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../../lib/driver');
const { CLIENTS } = require('../../lib/languages');

const PLAYERS = CLIENTS.filter(({ fullDriver }) => fullDriver);
const FEATURES = ['sending', 'push', 'transactions', 'lite'];
// Some 250 clients start together, which a small machine cannot do in the default 3 s.
const TIMEOUT_MS = 60_000;

/** Scene is the class that makes each test's topic, and more names further files of ../features. */
module.exports = (cluster, Scene, ...more) => describe('features', { concurrency: true }, () => {
  const drivers = new Map();
  let endpoints;

  before(async () => {
    for (const language of PLAYERS) drivers.set(language, new Driver(language, cluster.folder));
    await cluster.grow(3);
    await cluster.ferry('cluster', 'set', 'txn-check-after=2s', 'txn-check-every=3s');
    endpoints = (await cluster.follower()).address;
    // A cold JVM would get too small a share of a busy machine, once all the tests have begun.
    for (const driver of drivers.values()) await new Scene(cluster, driver, { endpoints, timeout: TIMEOUT_MS }).create('normal');
  });
  after(async () => {
    await Promise.all([...drivers.values()].map((driver) => driver.kill()));
    await cluster.verify().finally(() => cluster.stop());
  });

  for (const language of PLAYERS) {
    const scenario = (title, play) => test(`${language.name}: ${title}`, (t) =>
      play(new Scene(cluster, drivers.get(language), { endpoints, timeout: TIMEOUT_MS }), t));
    for (const feature of [...FEATURES, ...more]) require(`../features/${feature}`)(scenario, language);
  }
});
