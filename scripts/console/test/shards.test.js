// A cluster that is split from the console, and then loses a shard. Each test goes on from the one before.
const assert = require('node:assert/strict');

const { times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture({ size: 3 });

/** @param {import('../lib/browser').Tab} tab */
const sections = (tab) => tab.page.getByRole('navigation', { name: 'Sections' });

test('only a split cluster speaks of shards', async (tab) => {
  await tab.visit('overview');
  assert.doesNotMatch(await tab.page.locator('body').innerText(), /shard/i);
  await tab.visit('shards');
  await tab.press('Add a shard');
  await tab.shows('This splits the cluster', tab.dialog);
  await tab.agree('Add', 'Added shard 1');
  await tab.follow('Topics', sections(tab));
  await tab.press('New topic');
  await tab.dialog.getByLabel('Name').fill('wide');
  await tab.dialog.getByLabel('Spread over this many shards').fill('2');
  await tab.agree('Create', 'Created wide');
  await tab.settles(() => tab.column('Shard'), ['0', '1']);
  await tab.follow('Shards', sections(tab));
});

test('an offset goes with its shard', async (tab, admin) => {
  for (const id of times(8, (i) => `m${i}`)) await admin.deadLetter('wide', 'billing', [{ id }]);
  await tab.visit('dead-letters/billing');
  for (const shard of [0, 1]) await tab.page.getByLabel(`Select offset 0 on shard ${shard}`).check();
  await tab.press('Delete selected');
  await tab.agree('Delete', 'Deleted 2 dead letters');
  await tab.press('Redrive all');
  await tab.shows('6 dead letters', tab.dialog);
  await tab.agree('Redrive', 'Redrove 6 dead letters');
  await tab.visit('messages/wide?shard=1&order=oldest');
  await tab.main.getByRole('link', { name: 'hello' }).first().click();
  await tab.settles(() => tab.value('Offset'), '0 on shard 1');
});

test('replicas move, and a shard that is down is not shown as empty', async (tab, admin) => {
  await tab.visit('shards');
  await tab.press('Rebalance');
  await tab.dialog.getByLabel('Replicas of each shard').fill('1');
  await tab.agree('Rebalance', 'spread evenly');
  const { shards } = await admin.call('ListShards');
  // The page's own node is the last, and it stays up.
  const to = cluster.nodes.slice(0, 2).find(({ name }) => name !== shards[0].leader);
  if (shards[1].leader !== to.name) {
    await tab.press('Move', tab.card('Shards').locator('tbody tr').nth(1));
    await tab.dialog.getByLabel('To').selectOption(to.name);
    await tab.agree('Move', 'Shard 1 is moving');
  }
  await tab.settles(() => tab.columns('State', 'Replicas'), [['ok', shards[0].leader], ['ok', to.name]]);

  await to.kill();
  await tab.shows('Shard 1 has no leader');
  assert.equal((await tab.column('Size'))[1], 'unknown');
  assert.equal(await tab.main.locator('.notice').count(), 1);
  assert.match(await tab.card('By node').innerText(), /shard 1/);
  await tab.visit('overview');
  await tab.shows(/^criticalShard 1 /, tab.main.locator('.concerns li').first());
  await tab.visit('topics');
  await tab.shows('Shard 1 does not answer');
  await tab.shows(/shard down.*or more/, tab.row('wide'));
  await tab.visit('groups/billing');
  await tab.shows(/or more|unknown/, tab.row('wide'));
});
