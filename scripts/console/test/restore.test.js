// The console of a node that was restored from a backup.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');

const { FERRY } = require('../../clients/lib/node');
const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture();

const HOUR = 3_600_000;
const HELD = /Timers are held since a restore.*ferry timer resume --held/;

const ferry = (...args) => execFileSync(FERRY, args, { stdio: 'pipe' });

test('each view of timers says that a restore holds them, until one command resumes them', async (tab, admin) => {
  const [node] = cluster.nodes, backup = `${node.data}.ferry`;
  for (const topic of ['invoices', 'orders', 'quiet']) await admin.send(topic, [{ id: `${topic}-1`, delayMs: HOUR }]);
  await admin.call('PauseTimers', { topic: 'quiet', paused: true });
  ferry('backup', backup, '--server', node.address);
  await node.stop();
  fs.rmSync(node.data, { recursive: true });
  ferry('restore', backup, '--data', node.data);
  await node.start();
  await node.ready();

  for (const view of ['topics', 'topics/orders', 'timers/orders', 'timers']) {
    await tab.visit(view);
    await tab.shows(HELD);
  }
  assert.deepEqual(await tab.column('Firing'), ['held', 'held', 'paused']);
  await tab.visit('search?q=orders-1');
  await tab.shows(/the timers of orders are held since a restore/);
  await tab.visit('timers/quiet');
  await tab.shows('Firing is paused');

  ferry('timer', 'resume', '--held', '--server', node.address);
  await tab.visit('timers');
  assert.deepEqual(await tab.column('Firing'), ['on', 'on', 'paused']);
  assert.doesNotMatch(await tab.main.textContent(), HELD);
});
