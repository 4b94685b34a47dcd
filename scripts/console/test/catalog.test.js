// Topics, groups and lite topics, and what all views share: paging, links and the keyboard.
const assert = require('node:assert/strict');

const { inParallel } = require('../../clients/lib/wait');
const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

const numbered = (prefix, count) => times(count, (i) => `${prefix}${String(i).padStart(4, '0')}`);

/** Says whether the latest value of each line of a chart is above zero. */
const rising = async (chart) => (await chart.locator('.legend b').allTextContents()).map((text) => parseFloat(text.replace('<', '')) > 0);

test('a topic and its groups show their backlog, and chart it and their rates', async (tab, admin) => {
  await admin.send('orders', times(10, () => ({})));
  await admin.consume('orders', 'billing', 3, { clientId: 'billing-1' });
  await admin.take('orders', 'billing', 2);
  await admin.consume('orders', 'audit', 1);

  await tab.visit('topics?match=orders');
  assert.deepEqual(await tab.columns('Name', 'Type', 'Messages'), [['orders', 'mixed', '10']]);
  await tab.follow('orders');
  assert.equal(await tab.value('Retention'), '3d');
  assert.deepEqual(await tab.columns('Group', 'Backlog', 'In flight'), [['audit', '9', '0'], ['billing', '7', '2']]);
  await tab.shows(/audit 9.*billing 7/, tab.card('Backlog'));

  const work = async (chart) => {
    await admin.send('orders', [{}]);
    await admin.consume('orders', 'billing', 1);
    await tab.refresh();
    return rising(tab.card(chart));
  };
  assert.deepEqual((await work('Messages a second')).slice(1), [true, true]);

  await tab.follow('billing', tab.card('Groups'));
  assert.deepEqual(await work('Messages a second'), [true, true]);
  assert.deepEqual([await tab.value('Backlog'), await tab.value('In flight'), await tab.value('Attempts')], ['7', '2', '17']);
  assert.deepEqual(await tab.columns('Topic', 'Backlog'), [['orders', '7']]);
  await tab.shows('billing-1', tab.card('Consumers'));

  await tab.follow('Groups');
  assert.deepEqual((await tab.columns('Name', 'Backlog', 'In flight'))[1], ['billing', '7', '2']);
  await tab.follow('audit');
  await tab.shows('No consumer is connected');
});

test('a group shows what waits for each filter, and a topic who holds it past its retention', async (tab, admin) => {
  await admin.call('CreateTopic', { name: 'payments', config: { retentionMs: 1000 } });
  await admin.call('CreateGroup', { name: 'rolling', config: { maxHoldMs: HOUR / 2 } });
  await admin.take('payments', 'rolling', 1, { sqlFilter: 'region = \'eu\'' });
  await admin.send('payments', [{ id: 'waits', properties: { region: 'eu' } }, ...times(5, () => ({ tag: 'paid' }))]);
  await admin.consume('payments', 'rolling', 9, { tagFilter: 'paid' });

  await tab.visit('search?q=waits');
  await tab.shows(/Unfinished in 1 of 1 group.*awaiting its filter/);
  await tab.follow('filters');
  const rows = await tab.card('Filters').locator('tbody tr').evaluateAll((all) => all.map(({ children }) => [children[1].textContent, children[2].textContent]));
  assert.deepEqual(rows.sort(), [['paid', '0'], ['region = \'eu\'', '1']]);
  assert.equal(await tab.value('Longest hold'), '30m');

  await tab.visit('topics/payments');
  await tab.shows('Keeping 1 message past the retention. rolling has yet to finish');
  await tab.settles(() => tab.value('Messages'), '1');
  assert.equal(await tab.value('Held most by'), 'rolling, 1 unfinished');
  await admin.call('UpdateTopic', { name: 'payments', config: { retentionMs: 0 } });
  await tab.settles(() => tab.value('Retention'), 'Forever');
});

test('a broadcast group shows each client, and a skip is for one of them', async (tab, admin) => {
  await admin.call('CreateGroup', { name: 'caches', topics: ['prices'], config: { broadcast: true } });
  await admin.send('prices', [{ id: 'unheard' }]);
  await tab.visit('search?q=unheard');
  await tab.shows('No client of this broadcast group reads the topic now');
  await tab.visit('groups/caches');
  await tab.shows('No client is connected');

  for (const clientId of ['quick', 'slow', 'stuck']) await admin.take('prices', 'caches', 1, { clientId });
  await admin.send('prices', [{ id: 'price' }, {}]);
  await admin.consume('prices', 'caches', 9, { clientId: 'quick' });
  await admin.take('prices', 'caches', 1, { clientId: 'stuck' });
  const clients = () => tab.card('Clients').locator('tbody tr').evaluateAll((all) => all.map(({ children }) => [0, 3, 4].map((i) => children[i].textContent)));
  await tab.settles(clients, [['slow', '2', '0'], ['stuck', '2', '1'], ['quick', '0', '0']]);
  await tab.visit('groups');
  await tab.shows('caches broadcast to 3 clients');

  await tab.visit('search?q=price');
  await tab.shows('Unfinished in 1 of 1 group');
  assert.deepEqual(await tab.columns('Group', 'State'), [['caches quick', 'acked'], ['caches slow', 'ready'], ['caches stuck', 'leased']]);
  await tab.main.getByRole('row', { name: /caches stuck/ }).getByRole('button', { name: 'Skip' }).click();
  await tab.page.getByRole('dialog').getByRole('button', { name: 'Skip' }).click();
  await tab.settles(() => tab.column('State'), ['acked', 'ready', 'dead-lettered']);
  await tab.visit('dead-letters/caches');
  assert.deepEqual(await tab.column('From'), ['prices, failed by stuck']);
});

test('a group that cannot be read in full says so', async (tab, admin) => {
  await admin.call('CreateGroup', { name: 'spoiled' });
  await tab.page.route('**/v1/groups/spoiled?*', async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, json: { ...await response.json(), error: 'this node\'s copy is damaged' } });
  });
  await tab.visit('groups/spoiled');
  await tab.shows('Part of this group cannot be read. This node\'s copy is damaged.');
  assert.equal(await tab.value('Oldest'), 'unreadable');
}, {});

test('a rate is the rise over the time, and a reset or a long absence is a gap', async (tab) => {
  await tab.page.clock.install();
  await tab.visit('search');
  await tab.page.clock.pauseAt(Date.now() + HOUR);
  let rates;
  for (const [ms, total] of [[0, 100], [2000, 110], [4000, 150], [2000, 0], [2000, 6], [120_000, 500], [1000, 501]]) {
    await tab.page.clock.fastForward(ms);
    rates = await tab.page.evaluate(async (sample) => (await import('/console/samples.js')).rate('test', sample).map(({ value }) => value), total);
  }
  assert.deepEqual(rates, [5, 10, undefined, 3, undefined, undefined, 1]);
}, {});

test('a long list is paged and filtered, and each page has an address', async (tab, admin) => {
  const names = numbered('many-', 120);
  await inParallel(names.length, 32, (i) => admin.call('CreateTopic', { name: names[i] }));
  await admin.send('many-0119', [{ delayMs: HOUR }]);

  await tab.visit('topics');
  await tab.enter('Name contains', 'many-00');
  assert.deepEqual(await tab.column('Name'), names.slice(0, 50));
  await tab.follow('Next');
  assert.deepEqual(await tab.column('Name'), names.slice(50, 100));
  assert.equal(await tab.main.getByRole('link', { name: 'Next' }).count(), 0);
  await tab.follow('Previous');
  assert.deepEqual(await tab.column('Name'), names.slice(0, 50));

  await tab.page.goBack();
  await tab.page.reload();
  await tab.loaded();
  assert.deepEqual(await tab.column('Name'), names.slice(50, 100));
  assert.equal(await tab.page.getByLabel('Name contains').inputValue(), 'many-00');
  await tab.follow('First');
  await tab.enter('Name contains', 'many-0007');
  assert.deepEqual(await tab.column('Name'), ['many-0007']);
  await tab.enter('Name contains', '😀');
  await tab.shows('Nothing matches');

  await tab.visit('timers');
  assert.deepEqual(await tab.column('Topic'), ['many-0119']);
});

test('lite topics show their owners, and follow a take-over', async (tab, admin) => {
  const names = numbered('chat-', 60), subscribe = (clientId) => admin.call('SyncLite', { topic: 'chats', group: 'gateway', clientId, liteTopics: [names[1]] });
  await admin.call('CreateGroup', { name: 'gateway', config: { exclusive: true } });
  await admin.send('chats', [...names, names[1]].map((liteTopic) => ({ liteTopic })));
  await subscribe('first');

  await tab.visit('lite');
  assert.deepEqual(await tab.columns('Topic', 'Lite topics'), [['chats', '60']]);
  await tab.follow('chats');
  assert.deepEqual((await tab.columns('Lite topic', 'Group', 'Owner', 'Backlog')).slice(0, 2), [[names[0], 'gateway', 'nobody', '1'], [names[1], 'gateway', 'first', '2']]);
  await tab.follow('Next');
  assert.deepEqual(await tab.column('Lite topic'), names.slice(50));
  await subscribe('second');
  await tab.enter('Name contains', names[1]);
  assert.deepEqual(await tab.columns('Lite topic', 'Owner'), [[names[1], 'second']]);
  for (const [prefix, matches] of [['chat-', 50], ['chat-005', 10], ['no such', 0]]) {
    await tab.enter('Name contains', prefix);
    await tab.shows(matches > 0 ? 'By name' : 'Nothing matches');
    assert.equal((await tab.column('Lite topic')).length, matches);
  }
});

test('an odd name can be linked to, and a bad address gets a reason', async (tab, admin) => {
  await admin.send('z%41|b', [{}]);
  await tab.visit('topics?match=z');
  await tab.follow('z%41|b');
  assert.equal(await tab.value('Messages'), '1');
  await admin.call('DeleteTopic', { name: 'z%41|b' });
  await tab.refresh();
  await tab.shows('does not exist');
  assert.equal(await tab.main.locator('dl').count(), 0);

  for (const [view, reason] of Object.entries({
    'groups/absent': 'does not exist', 'topics/%zz': 'Topic "%zz" does not exist', 'lite/a b': 'use only letters',
    'constructor': 'no such page', 'nodes/n1': 'no such page', 'transactions?page=x': 'is not a next_page',
  })) {
    await tab.visit(view);
    await tab.shows(reason);
  }
});

test('the keyboard reaches a view, and a refresh keeps its focus and its typing', async (tab, admin) => {
  const { keyboard } = tab.page, focused = () => tab.page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  await admin.send('keys-b', [{}]);
  await tab.visit('topics?match=keys');
  await keyboard.press('Tab');
  assert.equal(await focused(), 'Skip to the content');
  await keyboard.press('Enter');
  for (let i = 0; i < 4; i++) await keyboard.press('Tab');
  await keyboard.type('half typed/');
  for (let i = 0; i < 6; i++) await keyboard.press('Tab');

  await admin.send('keys-a', [{}]);
  await tab.settles(() => tab.column('Name'), ['keys-a', 'keys-b']);
  assert.equal(await focused(), 'keys-b');
  assert.equal(await tab.page.getByLabel('Name contains').inputValue(), 'half typed/');
  await keyboard.press('Enter');
  await tab.shows('Pending timers');
  assert.equal(await tab.page.locator('h1:focus').textContent(), 'keys-b');
  await keyboard.press('/');
  assert.equal(await focused(), 'Find a message id');
});

test('with Live off, the page asks for nothing', async (tab) => {
  await tab.page.clock.install();
  await tab.visit('nodes');
  await tab.press('Live');
  await tab.refresh();
  const before = tab.calls.length;
  await tab.page.clock.runFor(60_000);
  // Any call that the refresh timer made would be recorded before this one.
  await tab.visit('transactions');
  assert.deepEqual(tab.calls.slice(before), ['GET /v1/transactions']);
}, {});

test('the page follows the system\'s colours, and fits a phone', async (tab) => {
  const brightness = () => tab.page.evaluate(() => ['backgroundColor', 'color'].map((name) => Number(/\d+/.exec(getComputedStyle(document.body)[name])) > 128));
  await tab.visit('nodes');
  assert.deepEqual(await brightness(), [true, false]);
  await tab.page.emulateMedia({ colorScheme: 'dark' });
  assert.deepEqual(await brightness(), [false, true]);
  assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 390);
}, { viewport: { width: 390, height: 800 } });
