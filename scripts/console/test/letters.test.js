// Dead letters: searching, selecting, exporting, redriving and deleting them.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');

const { FERRY } = require('../../clients/lib/node');
const { times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture();

const idsOf = (deliveries) => deliveries.map(({ message }) => message.id);
const queued = async (admin, group) => idsOf((await admin.call('ListDeadLetters', { group })).deliveries);

test('dead letters are paged, and redriven or deleted one by one or all together', async (tab, admin) => {
  const ids = times(53, (i) => `letter-${i}`);
  await admin.deadLetter('refunds', 'billing', ids.map((id) => ({ id, body: `body of ${id}` })));
  await tab.visit('dead-letters');
  assert.deepEqual(await tab.columns('Group', 'Dead letters'), [['billing', '53']]);
  await tab.follow('billing');
  assert.deepEqual((await tab.columns('Message', 'From', 'Attempts', 'Body'))[0], ['letter-0', 'refunds', '1', 'body of letter-0']);
  await tab.follow('Next');
  assert.deepEqual(await tab.column('Message'), ids.slice(50));

  await tab.press('Redrive', tab.row('letter-51'));
  await tab.agree('Redrive', 'Redrove 1 dead letter.');
  await tab.press('Delete', tab.row('letter-52'));
  await tab.agree('Delete', 'Deleted 1 dead letter.');
  assert.deepEqual(await tab.column('Message'), ['letter-50']);
  assert.deepEqual(idsOf(await admin.take('refunds', 'billing', 99)), ['letter-51']);

  await tab.press('Redrive all');
  await tab.shows('51 dead letters will leave the queue', tab.dialog);
  await tab.agree('Redrive', 'Redrove 51 dead letters.');
  await tab.shows('No dead letters');
  assert.deepEqual(idsOf(await admin.take('refunds', 'billing', 99)), ids.slice(0, 51));
});

test('a dialog names the key of one of the letters that share an id, and takes only that one', async (tab, admin) => {
  for (const topic of ['north', 'south', 'east']) await admin.deadLetter(topic, 'twins', [{ id: 'same', keys: [`key-${topic}`] }]);
  await tab.visit('dead-letters/twins');
  await tab.press('Delete', tab.row('south'));
  assert.match(await tab.dialog.textContent(), /with the key key-south from south.*not be delivered again/);
  await tab.agree('Delete', 'Deleted 1 dead letter.');
  await tab.press('Redrive', tab.row('east'));
  assert.match(await tab.dialog.textContent(), /with the key key-east/);
  await tab.agree('Redrive', 'Redrove 1 dead letter.');
  assert.deepEqual(await tab.column('From'), ['north']);
});

test('a redrive or a delete of a letter that a colleague has taken is no success', async (tab, admin) => {
  await admin.deadLetter('races', 'racing', [{ id: 'deleted' }, { id: 'redriven' }]);
  await tab.visit('dead-letters/racing');
  for (const [id, verb, call] of [['deleted', 'Redrive', 'PurgeDeadLetters'], ['redriven', 'Delete', 'RedriveDeadLetters']]) {
    await tab.press(verb, tab.row(id));
    await admin.call(call, { group: 'racing', messageIds: [id] });
    await tab.press(verb, tab.dialog);
    await tab.shows(/Nothing was done|Redrove|Deleted/, tab.page.locator('dialog[open], #toast'));
    assert.equal(await tab.page.locator('#toast').textContent(), '');
    await tab.shows('It had already left the queue', tab.dialog);
    await tab.press('Close', tab.dialog);
  }
});

test('after a redrive on a letter\'s own page, that page says what happened', async (tab, admin) => {
  await admin.deadLetter('pages', 'paging', [{ id: 'own', keys: ['order-7'] }]);
  await tab.visit('dead-letters/paging');
  await tab.follow('own');
  await tab.press('Redrive');
  const question = await tab.dialog.textContent();
  await tab.agree('Redrive', 'Redrove 1 dead letter.');
  assert.match(await tab.main.textContent(), /It was redriven/);
  assert.match(question, /with the key order-7/);
});

test('a redrive goes on past a page, stops when closed, and tells what it had to leave', async (tab, admin) => {
  // Each of these ends a page by its size.
  for (let i = 0; i < 3; i++) await admin.deadLetter('large', 'heavy', [{ body: Buffer.alloc(3 << 20) }]);
  await admin.deadLetter('gone', 'heavy', [{ id: 'stranded' }]);
  await admin.call('DeleteTopic', { name: 'gone' });
  await tab.visit('dead-letters/heavy');
  await tab.main.getByRole('link', { name: 'Next' }).waitFor();

  await tab.page.route('**/dead-letters/redrive?*', async (route) => {
    await tab.press('Close', tab.dialog);
    await tab.loaded();
    await route.continue();
  }, { times: 1 });
  await tab.press('Redrive all');
  await tab.agree('Redrive', 'Redrove 1 dead letter, and stopped before the end.');
  await tab.press('Redrive all');
  await tab.press('Redrive', tab.dialog);
  await tab.shows('Redrove 2 dead letters, and left 1 in the queue', tab.dialog);
  await tab.settles(() => tab.column('Message'), ['stranded']);
});

test('a lost answer is not blamed on a colleague, and the count so far is kept', async (tab, admin) => {
  await admin.deadLetter('lossy', 'losing', times(3, () => ({})));
  await tab.visit('dead-letters/losing');
  let calls = 0;
  await tab.page.route('**/dead-letters/purge?*', async (route) => {
    const response = await route.fetch({ postData: { ...route.request().postDataJSON(), limit: 1 } });
    await (++calls === 2 ? route.abort() : route.fulfill({ response }));
  }, { times: 2 });
  await tab.press('Delete all');
  await tab.press('Delete', tab.dialog);
  await tab.shows(/may or may not have been done.*Deleted 1 of 3 before that/, tab.dialog);
  await tab.agree('Delete', 'Deleted 2 dead letters. 1 more had already left the queue, probably by the try whose answer was lost.');
});

test('a search is trimmed, and an action on all its matches takes only those that it counted', async (tab, admin) => {
  await admin.deadLetter('cards', 'finding', [{ id: 'a', keys: ['order-4'], tag: 'visa', body: '10 EUR' }, { id: 'b', keys: ['order-42'], body: '20 USD' }]);
  await admin.deadLetter('wires', 'finding', [{ id: 'c', keys: ['order-42'], body: '30 EUR' }]);
  await tab.visit('dead-letters/finding');
  for (const [label, text, found] of [
    ['Message id', ' b ', ['b']], ['Key', 'order-42 ', ['b', 'c']], ['Tag', 'visa', ['a']], ['From topic', 'wires', ['c']], ['Key', 'order', []],
    ['Until (UTC)', '2020-01-01T00:00', []], ['Given up from (UTC)', '2020-01-01T00:00', ['a', 'b', 'c']],
  ]) {
    await tab.enter(label, text);
    assert.deepEqual(await tab.column('Message'), found, label);
    await tab.follow('Clear');
  }
  await tab.enter('Text in the body', 'x'.repeat(2000));
  await tab.shows('the limit is 1024');
  await tab.enter('Text in the body', 'EUR');
  await tab.press('Delete all matches');
  await tab.shows('2 dead letters will leave the queue', tab.dialog);
  await admin.deadLetter('wires', 'finding', [{ id: 'later', body: '40 EUR' }]);
  await tab.agree('Delete', 'Deleted 2 dead letters.');
  assert.deepEqual(await queued(admin, 'finding'), ['b', 'later']);
});

test('letters are selected over pages, and the count leaves out what a colleague took', async (tab, admin) => {
  await admin.deadLetter('many', 'picking', times(53, (i) => ({ id: `p-${i}` })));
  await tab.visit('dead-letters/picking');
  await tab.main.getByLabel('Select this page').check();
  await tab.row('p-7').getByRole('checkbox').uncheck();
  await tab.follow('Next');
  for (const id of ['p-50', 'p-52']) await tab.row(id).getByRole('checkbox').check();
  await tab.refresh();
  await tab.shows('51 selected');
  await tab.press('Delete selected');
  await admin.call('PurgeDeadLetters', { group: 'picking', messageIds: ['p-3'] });
  await tab.agree('Delete', 'Deleted 50 dead letters. 1 more had already left the queue');
  assert.deepEqual(await queued(admin, 'picking'), ['p-7', 'p-51']);
  assert.doesNotMatch(await tab.main.textContent(), /selected/);
});

test('an export is a file that `ferry send` takes back, binary bodies too', async (tab, admin) => {
  const sent = [
    { id: 'text', body: Buffer.from('{"n": 12345678901234567890}\r\n'), tag: 'card', keys: ['a', 'b'], properties: { region: 'eu' } },
    { id: 'binary', body: Buffer.from([0xff, 0, 0xc3]), tag: '', keys: [], properties: {} },
  ];
  await admin.deadLetter('saved', 'saving', [...sent, { id: 'unticked' }]);
  await tab.visit('dead-letters/saving');
  for (const { id } of sent) await tab.row(id).getByRole('checkbox').check();
  await tab.press('Export selected');
  const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.agree('Export', 'Exported 2 dead letters.')]);
  assert.equal(download.suggestedFilename(), 'saving-dead-letters.jsonl');
  execFileSync(FERRY, ['send', 'saved', '--file', await download.path(), '--server', cluster.nodes[0].address], { stdio: 'pipe' });
  const content = ({ body, tag, keys, properties }) => ({ body, tag, keys, properties });
  assert.deepEqual((await admin.take('saved', 'saving', 9)).map(({ message }) => content(message)), sent.map(content));
  assert.equal((await queued(admin, 'saving')).length, 3);
});

test('a body is laid out if it is JSON, and is decoded only as the user chooses', async (tab, admin) => {
  const json = '{"z":12345678901234567890,"1":[1.10,{ }],"z":"\\u00e9 , \\"{"}', long = JSON.stringify(times(3000, (i) => i));
  await admin.send('bodies', [{ id: 'json', body: json }, { id: 'long', body: long }, { id: 'gbk', body: Buffer.from('b6a9b5a5', 'hex') }]);
  const shown = () => tab.main.getByRole('group', { name: 'Body' }).textContent(), charset = tab.main.getByLabel('Character set');
  await tab.visit('search?q=json');
  assert.equal(await shown(), '{\n  "z": 12345678901234567890,\n  "1": [\n    1.10,\n    {}\n  ],\n  "z": "\\u00e9 , \\"{"\n}');
  await tab.press('Raw');
  assert.equal(await shown(), json);

  await tab.visit('search?q=long');
  await tab.press('Show more');
  await tab.settles(shown, JSON.stringify(JSON.parse(long), null, 2));

  await tab.visit('search?q=gbk');
  assert.match(await shown(), /^0000 {2}b6 a9 b5 a5/);
  for (const [label, text] of [['Latin-1 or Windows-1252', '¶©µ¥'], ['UTF-16BE', '\ub6a9\ub5a5'], ['GBK or GB18030', '订单']]) {
    await charset.selectOption({ label });
    assert.equal(await shown(), text);
  }
  await tab.refresh();
  assert.equal(await shown(), '订单');
  await charset.selectOption({ label: 'UTF-8' });
  await tab.shows('This is not UTF-8.');
});
