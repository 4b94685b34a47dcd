// The nodes, from before there is a cluster until after it has lost its majority. Each
// test goes on from the one before.
const assert = require('node:assert/strict');

const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture({ size: 0 });

test('a node that is in no cluster says how to make one', async (tab) => {
  await tab.page.goto(tab.url);
  await tab.shows(/in no cluster yet.*ferry cluster init/);
  await tab.visit('topics');
  await tab.shows(/could not be loaded.*in no cluster yet/);
});

test('a node that is forming or joining a cluster says what it waits for', async (tab) => {
  const member = { id: '1', name: 'n9', address: '127.0.0.1:1', role: 'down', applied_index: 0 };
  for (const nodes of [[], [member]]) {
    await tab.page.route('**/v1/cluster?*', (route) => route.fulfill({ json: { leader: '', cluster_id: '', term: 0, nodes, waiting_for: `${nodes.length + 1} more` } }));
    await tab.visit('topics');
    await tab.visit('nodes');
    await tab.shows(`It waits for ${nodes.length + 1} more.`);
    await tab.page.unrouteAll({ behavior: 'wait' });
  }
});

test('every view of an empty cluster says what would fill it', async (tab) => {
  await cluster.grow(3);
  await tab.visit('nodes');
  for (const [section, text] of Object.entries({
    'Topics': 'ferry send orders hello', 'Groups': 'ferry receive', 'Timers': '--delay 30m', 'Dead letters': 'No dead letters',
    'Lite topics': '--lite-topic', 'Transactions': 'No transaction is undecided', 'Search': 'Why is a message late?',
  })) {
    await tab.follow(section, tab.page.getByRole('navigation', { name: 'Sections' }));
    await tab.shows(text);
    assert.equal(await tab.page.title(), `${section} · Ferry`);
    assert.equal(await tab.page.locator('aside [aria-current=page]').textContent(), section);
  }
});

test('a follower shows each node with its role, progress and lag', async (tab, admin) => {
  const { leader, nodes } = await admin.call('ClusterStatus');
  await tab.visit('nodes');
  assert.equal(await tab.value('Leader'), leader);
  assert.deepEqual(await tab.columns('Name', 'Address'), cluster.nodes.map(({ name, address }) => [name, address]));
  await tab.row(leader).getByText('leader', { exact: true }).waitFor();
  assert.ok(Number((await tab.column('Applied entry'))[0]) >= nodes[0].appliedIndex);

  // A real follower is behind only for an instant, so this reply is altered on its way.
  await tab.page.route('**/v1/cluster?*', async (route) => {
    const json = await (await route.fetch()).json();
    json.nodes.forEach((node, i) => Object.assign(node, { applied_index: [5000, 3800, 5000][i], trouble: i === 1 ? 'disk_hung' : '' }));
    await route.fulfill({ json });
  });
  await tab.refresh();
  assert.deepEqual(await tab.column('Lag'), ['0', '1,200', '0']);
  assert.equal(await tab.value('Greatest lag'), '1,200 entries');
  await tab.shows('disk hung', tab.row('n2'));
  await tab.shows('n2 1,200', tab.card('Lag'));
  await tab.page.unrouteAll({ behavior: 'wait' });
});

test('the nodes are shown with no leader, and other views keep their figures and recover', async (tab, admin) => {
  const [first, second, own] = cluster.nodes;
  await admin.send('orders', [{}]);
  await tab.visit('nodes');
  await second.kill();
  await tab.refresh();
  await tab.shows('1 node is down');
  assert.deepEqual((await tab.columns('Role', 'Lag'))[1], ['down', '–']);

  await tab.visit('topics');
  await first.kill();
  await tab.refresh();
  await tab.shows('This page is out of date');
  assert.deepEqual(await tab.column('Name'), ['orders']);
  await tab.follow('See the nodes');
  await tab.shows(/There is no leader.*reaches 1 of 3/);
  assert.equal(await tab.value('Leader'), 'None');
  await tab.visit('overview');
  await tab.shows(/There is no leader.*Node n1 is down.*Node n2 is down/, tab.card('Needs attention'));
  await tab.shows(/n1\s*down.*n3/, tab.card('Nodes'));
  await tab.visit('nodes');

  await own.kill();
  await tab.refresh();
  await tab.shows('does not answer');
  await Promise.all([first.start(), own.start()]);
  await tab.settles(async () => [await tab.value('Nodes up'), await tab.main.getByRole('alert').count()], ['2 of 3', 0]);
});
