// The Spring Cloud Stream application of ../stream, whose binder also traces by default.
const assert = require('node:assert/strict');
const { test } = require('node:test');

const { until } = require('../../clients/lib/wait');
const { QUIET_SPRING, java, local } = require('../lib/clients');
const { printedBy } = require('../lib/program');
const { Site, TRACE_TOPIC } = require('../lib/site');

test('Spring Cloud Stream filters, delays, retries, keeps order and traces', async (t) => {
  const site = new Site();
  t.after(() => site.stop());
  await site.start();
  const command = (home) => java('stream', home, ...QUIET_SPRING, `-Dspring.config.location=${local('stream/application.properties')}`, 'stream.Application');
  const lines = await printedBy(t, site, command, 15);

  assert.deepEqual(lines.filter((line) => line.startsWith('orders')).sort(), ['orders delayed eu', 'orders plain eu', 'orders retried eu']);
  for (const account of [0, 1, 2]) {
    assert.deepEqual(lines.filter((line) => line.startsWith(`ledger ${account} `)), [0, 3, 6, 9].map((step) => `ledger ${account} ${account + step}`));
  }
  await Promise.all(['stream-billing', 'stream-audit'].map((group) => site.drained(group)));
  await until('a trace', async () => (await site.cluster.ferry('topic', 'list')).some(({ name, messages }) => name === TRACE_TOPIC && messages > 0), 500);
});
