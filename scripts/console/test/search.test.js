// Finding a message, why it is late, and bodies and text of every kind.
const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const fs = require('node:fs');
const zlib = require('node:zlib');

const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

const search = (tab, id) => tab.visit(`search?q=${encodeURIComponent(id)}`);

test('a message\'s state in each group is explained, and looking changes none', async (tab, admin) => {
  await admin.call('CreateGroup', { name: 'failing', config: { backoffMs: [HOUR] } });
  await admin.send('orders', [{ id: 'late', tag: 'paid', keys: ['order-1'], properties: { region: 'eu' }, body: 'the body' }]);
  await admin.call('CreateGroup', { name: 'newcomer', config: { startLatest: true } });
  const first = async (group, options) => ({ topic: 'orders', group, handle: (await admin.take('orders', group, 1, options))[0]?.handle });
  await admin.consume('orders', 'done', 1);
  await first('holding', { clientId: 'slow-worker' });
  await admin.call('ChangeInvisible', { ...await first('failing', { push: true, clientId: 'pushed' }), invisibleMs: 1000 });
  await admin.call('DeadLetter', await first('given-up'));
  await first('picky', { tagFilter: 'unpaid' });
  await first('newcomer');
  await admin.call('ChangeInvisible', { ...await first('absent'), invisibleMs: 0 });
  await admin.call('ChangeInvisible', { ...await first('busy', { clientId: 'busy-1' }), invisibleMs: 0 });
  const fates = async () => (await admin.call('FindMessages', { messageId: 'late' })).found.at(-1).fates.map((fate) => [fate.state, fate.attempt]);
  const before = await fates();

  await tab.visit('nodes');
  await tab.enter('Find a message id', ' late ');
  await tab.shows('Unfinished in 4 of 8 groups');
  const expected = [
    ['absent', 'ready', /ended with no ack.*no consumer connected/],
    ['busy', 'ready', /1 consumer for a backlog of 1 message/],
    ['done', 'acked', /finished with it/],
    ['failing', 'backing off', /handed out again at .*\(in (59m|1h)/],
    ['given-up', 'dead-lettered', /went to the dead letters/],
    ['holding', 'leased', /^slow-worker has it.*\(in (59m|1h)/],
    ['newcomer', 'passed over', /started after it/],
    ['picky', 'filtered', /filter/],
  ];
  assert.deepEqual(await tab.columns('Group', 'State'), expected.map(([group, state]) => [group, state]));
  (await tab.column('Why')).forEach((why, i) => assert.match(why, expected[i][2]));
  assert.deepEqual([await tab.value('Keys'), await tab.value('Tag'), await tab.value('Properties')], ['order-1', 'paid', 'region=eu']);
  assert.equal(await tab.main.locator('pre').textContent(), 'the body');

  await tab.follow('dead letters');
  await tab.follow('late');
  await tab.shows('given-up gave up on it after 1 attempt. It came from orders');
  assert.deepEqual(await fates(), before);

  await tab.press('Redrive');
  await tab.agree('Redrive', 'Redrove 1');
  await search(tab, 'late');
  await tab.shows(/ready.*It was redriven/, tab.row('given-up'));
  assert.equal(await tab.main.locator('article').count(), 1);
});

test('messages whose clients made the same id each have their own story and body', async (tab, admin) => {
  const id = `01${'AB'.repeat(16)}`, articles = tab.main.locator('article');
  // One send gives both the same time too.
  await admin.call('Send', { topic: 'twins', clientId: 'worker', messages: ['first', 'second'].map((body) => ({ id, body: Buffer.from(body) })) });
  const [first] = await admin.take('twins', 'sorter');
  await admin.call('DeadLetter', { topic: 'twins', group: 'sorter', handle: first.handle });
  await admin.call('RedriveDeadLetters', { group: 'sorter' });
  await search(tab, id);
  const told = await articles.evaluateAll((all) => all.map((one) => [one.querySelector('pre').textContent, one.textContent.includes('It was redriven')]));
  assert.deepEqual(told.toSorted(), [['first', true], ['second', false]]);
  for (const [i, [body]] of told.entries()) {
    const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.press('Save the body', articles.nth(i))]);
    assert.equal(fs.readFileSync(await download.path(), 'utf8'), body);
  }
});

test('a blocked message leads to what blocks it, which can be skipped', async (tab, admin) => {
  await admin.send('ledger', ['head', 'behind'].map((id) => ({ id, messageGroup: 'account-7' })));
  await admin.take('ledger', 'books');
  await search(tab, 'behind');
  await tab.shows('It must wait for head, which is ahead of it in the message group account-7');
  await tab.follow('head');
  await tab.press('Skip');
  await tab.agree('Skip', 'Moved head to the dead letters of books');
  await tab.shows('Dead-lettered in 1 of 1 group');
  assert.equal((await admin.take('ledger', 'books'))[0].message.id, 'behind');
});

test('a scheduled, paused, undecided or unsubscribed message says so, and offers the way on', async (tab, admin) => {
  await admin.send('later', [{ id: 'timed', delayMs: HOUR }]);
  await search(tab, 'timed');
  await tab.shows(/Scheduled\. It is not late.*\(in (59m|1h)/);
  await admin.call('PauseTimers', { topic: 'later', paused: true });
  await tab.refresh();
  await tab.shows(/Paused\..*the timers of later are paused/);
  await tab.press('Cancel');
  await tab.agree('Cancel the timer', 'Cancelled');
  await tab.shows('Its timer was cancelled by its handle');

  await admin.send('later', [{ id: 'half', transactional: true }]);
  await search(tab, 'half');
  await tab.shows('Undecided.');
  await tab.press('Commit');
  await tab.agree('Commit', 'Committed half');
  await tab.shows(/In its topic\..*No group/);

  await admin.send('chats', [{ id: 'unheard', liteTopic: 'chat-1' }]);
  await admin.call('SyncLite', { topic: 'chats', group: 'gateway', clientId: 'c', liteTopics: ['chat-2'] });
  await admin.take('chats', 'gateway', 1, { clientId: 'c' });
  await search(tab, 'unheard');
  await tab.shows('No consumer of the group subscribes to the lite topic chat-1');

  await admin.send('chats', [{ id: 'plain' }]);
  await admin.take('chats', 'gateway', 1, { clientId: 'c' });
  await search(tab, 'plain');
  await tab.shows('It is in no lite topic, and the group reads only those');
});

test('a search by key pages newest first', async (tab, admin) => {
  const ids = times(23, (i) => `keyed-${i}`), shown = () => tab.main.locator('article h2 .code').allTextContents();
  await admin.send('keyed', [...ids.map((id) => ({ id, keys: ['a&b=c #1'] })), { keys: ['other'] }]);
  await tab.visit('search');
  await tab.page.getByLabel('Search by').selectOption('key');
  await tab.enter('Id or key', 'a&b=c #1');
  await tab.enter('Topic', 'misspelt');
  await tab.shows(/The search failed.*does not exist/);
  await tab.enter('Topic', 'keyed');
  assert.deepEqual(await shown(), ids.slice(3).reverse());
  await tab.follow('Next');
  assert.deepEqual(await shown(), ids.slice(0, 3).reverse());
});

test('a binary, huge or compressed body is shown in part and saved whole', async (tab, admin) => {
  const binary = Buffer.concat([Buffer.from([0xff, 0, 0x41]), randomBytes(3 << 20)]), packed = zlib.gzipSync('x'.repeat(32 << 20));
  await admin.send('bodies', [{ id: '../binary.exe', body: binary }, { id: 'long', body: '€'.repeat(1 << 20) }, { id: 'packed', body: packed, gzip: true }]);
  for (const [id, note, start, name, whole] of [
    ['../binary.exe', 'Binary · 3 MiB · only the start', /^0000 {2}ff 00 41 .* \.\.A/, '___binary_exe.bin', binary],
    ['long', 'Text · 3 MiB · only the start', /^€{2730}$/],
    ['packed', 'compressed, and shown unpacked · only the start', /^x{8192}$/, 'packed.gz', packed],
  ]) {
    await search(tab, id);
    await tab.shows(note);
    assert.match(await tab.main.locator('pre').textContent(), start);
    if (!whole) continue;
    const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.press('Save the body')]);
    assert.equal(download.suggestedFilename(), name);
    assert.ok(fs.readFileSync(await download.path()).equals(whole));
  }
});

test('markup in any part of a message, or in an address, stays text', async (tab, admin) => {
  const markup = '"\'><img class=x src=x onerror=alert(1)><script>alert(2)</script>', short = markup.slice(0, 40);
  const message = (n, more) => ({ id: `${n}${markup}`, body: markup, tag: markup, keys: [markup], properties: { [markup]: markup }, bornHost: markup, ...more });
  await admin.deadLetter('hostile', 'victim', [message(1)]);
  await admin.send('hostile', [message(2, { messageGroup: short })]);
  await admin.send('hostile', [message(3, { messageGroup: short })]);
  await admin.take('hostile', 'victim', 1, { clientId: markup });
  await admin.send('hostile', [message(4, { delayMs: HOUR })]);
  await admin.call('Send', { topic: 'hostile', clientId: markup, messages: [message(5, { transactional: true, body: Buffer.from(markup) })] });
  await admin.call('CreateGroup', { name: 'owners', config: { exclusive: true } });
  await admin.call('SyncLite', { topic: 'hostile-lite', group: 'owners', clientId: markup, liteTopics: ['chat'] });

  const encoded = encodeURIComponent(markup), planted = tab.page.locator('body :is(img.x, script)');
  for (const view of [
    `search?by=key&topic=hostile&q=${encoded}`, 'dead-letters/victim', 'groups/victim', 'transactions', 'lite/hostile-lite',
    `topics/${encoded}`, `topics?match=${encoded}`, 'timers/hostile',
  ]) {
    await tab.visit(view);
    await tab.shows(markup);
    assert.equal(await planted.count(), 0, view);
  }
  await tab.press('Cancel');
  await tab.shows(markup, tab.dialog);
  await tab.agree('Cancel the timer', markup);
  assert.equal(await planted.count(), 0);

  await admin.send('hostile', [{ id: 'unseen', body: 'a\u202eb\u001b[2Jc\n' }]);
  await search(tab, 'unseen');
  assert.equal(await tab.main.locator('pre').textContent(), 'a\\u202eb\\u001b[2Jc\n');

  // The Content-Security-Policy is a second guard, should a view ever insert markup.
  await assert.rejects(tab.page.evaluate(() => (document.body.innerHTML = '<b>')), /TrustedHTML/);
  await tab.settles(async () => tab.faults.length, 1);
  assert.match(tab.faults.pop(), /TrustedHTML/);
});
