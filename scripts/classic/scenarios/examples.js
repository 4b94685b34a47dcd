// The examples of the documentation. All use one topic and one group, so each gets a node of its own.
const assert = require('node:assert/strict');

const { printedBy } = require('../lib/program');
const { Site } = require('../lib/site');

module.exports = (scenario, client, { isFerry }) => {
  if (!isFerry) return;

  scenario('the example runs', async (f, t) => {
    const site = new Site();
    t.after(() => site.stop());
    await site.cluster.grow(1);
    const printed = await f.drivers.inTurn(() => printedBy(t, site, (home) => client.command('example', home), 1));
    assert.deepEqual(printed, ['order 42 is unpaid']);
    await site.drained('billing');
  }, { slow: true });
};
