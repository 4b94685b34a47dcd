// Consumers and producers, what grants hide, and a console whose leader changes or whose node hangs. Each
// test goes on from the one before.
const assert = require('node:assert/strict');

const { times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture({ size: 3, secured: true });

const body = Buffer.from('hello');
let rootSecret;

async function visitAsRoot(tab, admin, view) {
  rootSecret ??= await admin.addUser('root', { right: 'RIGHT_ADMIN', topics: '*' });
  await tab.visitAs(view, 'root', rootSecret);
}

test('clients are listed with what they hold, by themselves and under their group and topic', async (tab, admin) => {
  const odd = '<img src=x onerror=alert(1)>';
  // A repeat stores nothing, and keeps the producer in the list however slow the machine is.
  const send = () => admin.call('Send', { topic: 'orders', clientId: 'till', messages: times(60, (i) => ({ id: `o-${i}`, tag: 'paid', body })) });
  await send();
  await admin.take('orders', 'billing', 3, { clientId: odd, tagFilter: 'paid' });
  await cluster.nodes[1].admin.take('orders', 'audit', 2, { clientId: 'auditor' });
  await visitAsRoot(tab, admin, 'clients');
  await tab.settles(() => send().then(() => tab.columns('Client', 'Kind', 'Group', 'Topic', 'Held')), [
    [odd, 'simple consumer', 'billing', 'orders paid', '3'], ['auditor', 'simple consumer', 'audit', 'orders', '2'], ['till', 'producer', '–', 'orders', '–'],
  ]);
  await tab.shows(/127\.0\.0\.1:\d+ to n2/, tab.row('auditor'));
  await tab.enter('Id, address or user', ' AUDIT ');
  await tab.settles(() => tab.column('Client'), ['auditor']);
  await tab.visit('groups/billing');
  await tab.settles(() => tab.columns('Client', 'Held'), [[odd, '3']]);
  await tab.visit('topics/orders');
  await tab.settles(() => send().then(() => tab.columns('Client')), [[odd], ['auditor'], ['till']]);

  await Promise.all(times(50, (i) => admin.take('orders', 'crowd', 1, { clientId: `w-${i + 10}` })));
  await tab.visit('clients?role=consumer');
  await tab.follow('Next');
  await tab.settles(() => tab.column('Client'), ['w-58', 'w-59']);
}, {});

test('what grants hide is called hidden, and never none or 0', async (tab, admin) => {
  await admin.send('chats', [{ liteTopic: 'room' }, { liteTopic: 'room' }]);
  await admin.call('CreateGroup', { name: 'gateway', config: { exclusive: true } });
  await admin.call('SyncLite', { topic: 'chats', group: 'gateway', clientId: 'gateway-1', liteTopics: ['room'] });
  await admin.call('Send', { topic: 'orders', messages: [{ id: 'half-42', body, transactional: true }] });
  await admin.deadLetter('refunds', 'audit', [{}]);
  const secret = await admin.addUser('reader', { right: 'RIGHT_SEND', topics: 'chats' }, { right: 'RIGHT_CONSUME', topics: 'orders', groups: 'audit' });
  await tab.visitAs('lite/chats', 'reader', secret);
  assert.deepEqual(await tab.columns('Group', 'Owner', 'Backlog', 'Messages'), [['Hidden by your grants', 'hidden', 'hidden', '2']]);
  await tab.visit('transactions');
  await tab.shows('hidden by your grants');
  assert.doesNotMatch(await tab.main.textContent(), /No transaction is undecided/);
  await tab.visit('groups/audit');
  assert.equal(await tab.value('Dead letters'), 'hidden');
  await tab.visit('clients?role=consumer');
  await tab.settles(() => tab.column('Client'), ['auditor']);
  await tab.shows('hidden by your grants');
}, {});

test('lite topics and transactions are filtered by a part of a name, and a group that has read all leaves no backlog', async (tab, admin) => {
  await admin.send('feeds', [{ liteTopic: 'svc-263' }, { liteTopic: 'svc-7' }]);
  await admin.consume('feeds', 'unbound', 2);
  await visitAsRoot(tab, admin, 'lite/feeds');
  assert.deepEqual(await tab.columns('Lite topic', 'Group', 'Backlog'), [['svc-263', 'none is bound', '0'], ['svc-7', 'none is bound', '0']]);
  const filterBy = async (text) => {
    await tab.main.getByRole('searchbox').fill(text);
    await tab.press('Filter');
    await tab.loaded();
  };
  await filterBy('263 ');
  assert.deepEqual(await tab.column('Lite topic'), ['svc-263']);
  await tab.visit('transactions');
  await filterBy('ordres');
  await tab.shows('Nothing matches');
  await filterBy(' rder ');
  assert.deepEqual(await tab.column('Message'), ['half-42']);
}, {});

test('a new leader does not say that a group has no consumer', async (tab, admin) => {
  await admin.consume('orders', 'resting', 1, { clientId: 'between-polls' });
  await visitAsRoot(tab, admin, 'nodes');
  await admin.call('TransferLeader', { name: 'n2' });
  for (const view of ['groups/resting', 'search?q=o-59', 'groups/billing']) {
    await tab.visit(view);
    await tab.shows(/Backlog|waits for/);
    assert.doesNotMatch(await tab.main.textContent(), /no consumer (is )?connected/i);
  }
}, {});

test('a page whose node hangs is marked stale within 6 s, and links to the other consoles', async (tab, admin) => {
  const [first, second, own] = cluster.nodes;
  const open = new Set();
  tab.page.on('request', (request) => open.add(request));
  for (const end of ['requestfinished', 'requestfailed']) tab.page.on(end, (request) => open.delete(request));
  await tab.page.clock.install();
  await visitAsRoot(tab, admin, 'nodes');
  await tab.settles(() => tab.value('Nodes up'), '3 of 3');
  await tab.visit('topics');
  await tab.page.clock.pauseAt(await tab.page.evaluate(() => Date.now() + 60_000));
  await tab.settles(async () => open.size, 0);
  own.signal('SIGSTOP');
  try {
    await tab.page.clock.runFor(6000);
    const alert = tab.main.getByRole('alert');
    assert.match((await alert.allTextContents()).join(), /out of date.*does not answer/);
    assert.deepEqual(await alert.getByRole('link').evaluateAll((links) => links.map(({ href }) => href)), [first, second].map(({ url }) => `${url}#/topics`));
    assert.equal(await tab.main.getByRole('button', { name: 'Live' }).count(), 0);
  } finally {
    own.signal('SIGCONT');
  }
  await tab.page.clock.resume();
  await tab.main.getByRole('button', { name: 'Live' }).waitFor();
}, {});

test('a node that does not answer is named in the list of clients', async (tab, admin) => {
  await cluster.nodes[0].kill();
  await visitAsRoot(tab, admin, 'clients');
  await tab.shows(/This list may be incomplete.*n1 did not answer/);
}, {});

test('a node with no leader says so once, and signing out tells the truth', async (tab, admin) => {
  await cluster.nodes[1].kill();
  await visitAsRoot(tab, admin, 'nodes');
  const token = await tab.page.evaluate(() => sessionStorage.getItem('ferry-session'));
  const userOfToken = async () => (await (await tab.page.request.get(`${tab.url}v1/session`, { headers: { Authorization: `Bearer ${token}` } })).json()).user;

  await tab.page.route('**/v1/session?*', (route) => (route.request().method() === 'DELETE' ? route.abort() : route.fallback()));
  await tab.press('Sign out', tab.page);
  await tab.shows(/You are still signed in|Sign in to Ferry/);
  assert.deepEqual([await tab.main.getByText('You are still signed in').count(), await userOfToken()], [1, 'root']);
  await tab.page.unrouteAll({ behavior: 'wait' });

  // A shorter timeout than the page's, which still spans two checks of the users.
  await tab.page.route('**/v1/topics?*', (route) => route.continue({ url: route.request().url().replace('timeout=5s', 'timeout=2s') }));
  await tab.visit('topics');
  await tab.shows(/no leader took the call/i);
  assert.equal((await tab.main.textContent()).match(/no leader took the call/gi).length, 1);

  await tab.press('Sign out', tab.page.locator('aside'));
  await tab.shows('Sign in to Ferry');
  assert.equal(await userOfToken(), '');
}, {});
