// A message's story: its failed attempts, its copies as one answer, and how it ended.
const assert = require('node:assert/strict');

const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture({ secured: true });

let secret;

/** Opens a view as a user who may do everything. */
async function open(tab, admin, view) {
  secret ??= await admin.addUser('operator', { right: 'RIGHT_ADMIN', topics: '*' });
  await (tab.page.url() === 'about:blank' && !tab.signedIn ? tab.visitAs(view, 'operator', secret) : tab.visit(view));
  tab.signedIn = true;
}

const ids = (tab) => tab.main.locator('article h2 .code').allTextContents();

/** Each event, without its time. */
const events = (tab) => tab.main.locator('.history li').evaluateAll((all) =>
  all.map((item) => (item.children.length > 0 ? [...item.children].slice(1).map((part) => part.textContent).join(': ').trim() : item.textContent)));

test('a dead letter is found by key when its original has expired, and can be redriven', async (tab, admin) => {
  await admin.call('CreateTopic', { name: 'brief', config: { retentionMs: 1000 } });
  await admin.deadLetter('brief', 'fragile', [{ id: 'orphan', keys: ['order-7'] }]);
  await tab.settles(async () => (await admin.call('FindMessages', { messageId: 'orphan' })).found.length, 1);
  await open(tab, admin, 'search?by=key&topic=brief&q=order-7');
  assert.deepEqual(await ids(tab), ['orphan']);
  assert.deepEqual(await events(tab), ['rejected: Attempt 1. The consumer gave up on it.', 'dead-lettered:']);
  await tab.press('Redrive');
  await tab.agree('Redrive', 'Redrove');
  assert.equal((await admin.take('brief', 'fragile'))[0].message.id, 'orphan');
});

test('a message has one answer, though a page ends between its copies', async (tab, admin) => {
  await admin.deadLetter('long', 'patient', [{ id: 'twice', keys: ['k'] }]);
  for (const id of times(5, (i) => `large-${i}`)) await admin.send('long', [{ id, keys: ['k'], body: Buffer.alloc(1 << 20) }]);
  await admin.call('RedriveDeadLetters', { group: 'patient' });
  for (let i = 0; i < 3; i++) await admin.consume('long', 'patient', 9);
  await open(tab, admin, 'search?by=key&topic=long&q=k');
  const states = [], next = tab.main.getByRole('link', { name: 'Next' });
  let pages = 1;
  for (; ; pages++) {
    states.push(...await tab.main.locator('article', { hasText: 'twice' }).locator('td .badge').allTextContents());
    if (await next.count() === 0) break;
    await tab.follow('Next');
  }
  assert.deepEqual([states, pages], [['acked'], 2]);
});

test('the failed attempts are listed with their consumers, and a long history says what it omits', async (tab, admin) => {
  await admin.call('CreateGroup', { name: 'flaky', config: { maxAttempts: 99 } });
  await admin.send('jobs', [{ id: 'job' }]);
  const take = async (clientId) => ({ topic: 'jobs', group: 'flaky', handle: (await admin.take('jobs', 'flaky', 1, { clientId }))[0].handle });
  await admin.call('ChangeInvisible', { ...await take('<b>one</b>'), invisibleMs: 0, nack: true });
  await admin.call('ChangeInvisible', { ...await take('two'), invisibleMs: 0, suspend: true });
  for (let i = 0; i < 16; i++) await admin.call('ChangeInvisible', { ...await take('three'), invisibleMs: 0 });
  await admin.consume('jobs', 'flaky', 1, { clientId: 'four' });
  await open(tab, admin, 'search?q=job');
  const told = await events(tab);
  assert.deepEqual([...told.slice(0, 2), told[4], ...told.slice(-2)], [
    'failed: Attempt 1, by <b>one</b>. The consumer reported a failure.',
    'given back: Attempt 2, by two. That spent no attempt.',
    'Not kept: 3 events.',
    'released: Attempt 17, by three. The consumer shortened its lease, and did not ack.',
    'acked: Attempt 18, by four.',
  ]);
});

test('a deleted dead letter, a cancelled timer and a rolled-back transaction say what happened', async (tab, admin) => {
  await admin.deadLetter('ends', 'strict', [{ id: 'purged', keys: ['end'] }]);
  await admin.call('PurgeDeadLetters', { group: 'strict' });
  await admin.send('ends', [{ id: 'cancelled', keys: ['end', 'timer'], delayMs: HOUR }, { id: 'undone', keys: ['end'], transactional: true }]);
  await admin.call('CancelTimers', { topic: 'ends', handles: ['key:timer'] });
  await open(tab, admin, 'search?q=undone');
  await tab.press('Roll back');
  await tab.agree('Roll back', 'Rolled back');
  await tab.visit('search?by=key&topic=ends&q=end');
  assert.deepEqual(await ids(tab), ['undone', 'cancelled', 'purged']);
  await tab.shows(/Rolled back\. Its transaction was rolled back at 20.*Cancelled\. Its timer was cancelled by a key at 20/);
  assert.deepEqual(await tab.column('State'), ['deleted']);
  assert.equal(await tab.main.getByRole('button', { name: /Redrive|Cancel|Commit/ }).count(), 0);

  await tab.visit('search?q=mistyped');
  await tab.shows(/Ferry knows of none with this id in any topic.*deleted dead letter for 1h/);
});

test('a skip on a blocked row names the blocker, and takes only that', async (tab, admin) => {
  await admin.send('ledger', ['head', 'behind'].map((id) => ({ id, keys: [`key-of-${id}`], messageGroup: 'account-7' })));
  await admin.take('ledger', 'books');
  await open(tab, admin, 'search?q=behind');
  await tab.main.getByRole('button', { name: /^Skip/ }).click();
  assert.match(await tab.dialog.textContent(), /Message head, with the key key-of-head, goes to the dead letters of books.*behind is not skipped/);
  await tab.agree('Skip', 'Moved head to the dead letters of books');
  assert.deepEqual((await admin.call('ListDeadLetters', { group: 'books' })).deliveries.map(({ message }) => message.id), ['head']);
  assert.deepEqual(await tab.column('State'), ['ready']);

  await tab.press('Skip');
  await admin.call('SkipMessage', { topic: 'ledger', group: 'books', topicOffset: 1, messageId: 'behind' });
  await tab.agree('Skip', 'books had already dead-lettered behind');
});

test('a key is found in every topic, with or without stray spaces', async (tab, admin) => {
  await admin.send('north', [{ id: 'plain', keys: ['order-42'] }]);
  await open(tab, admin, 'search?by=key&topic=north&q=order-42%20');
  assert.deepEqual(await ids(tab), ['plain']);
  await admin.send('south', [{ id: 'also', keys: ['order-42'] }, { id: 'spaced', keys: [' order-42'] }]);
  await tab.visit('search?q=order-42');
  await tab.follow('Search for it as a key');
  assert.deepEqual(await ids(tab), ['also', 'plain']);
  await tab.enter('Id or key', ' order-42');
  assert.deepEqual(await ids(tab), ['spaced']);
});

test('a story leaves out the topics and groups that a user has no grant on', async (tab, admin) => {
  await admin.deadLetter('team-orders', 'team-own', [{ id: 'shared', keys: ['customer-9'] }]);
  const [{ handle }] = await admin.take('team-orders', 'secret-group', 1, { clientId: 'secret-worker' });
  await admin.call('DeadLetter', { topic: 'team-orders', group: 'secret-group', handle });
  await admin.call('RedriveDeadLetters', { group: 'secret-group' });
  await admin.call('DeadLetter', { topic: 'team-orders', group: 'secret-group', handle: (await admin.take('team-orders', 'secret-group'))[0].handle });
  await admin.send('secret-topic', [{ id: 'secret-timer', keys: ['customer-9'], delayMs: HOUR }]);
  await admin.call('CancelTimers', { topic: 'secret-topic', handles: ['key:customer-9'] });
  const replies = [];
  tab.page.on('response', (reply) => reply.url().includes('/v1/messages') && replies.push(reply.text()));
  await tab.visitAs('search?by=key&q=customer-9', 'team', await admin.addUser('team', { right: 'RIGHT_CONSUME', topics: 'team-*', groups: 'team-*' }));
  assert.deepEqual([await ids(tab), await tab.columns('Group', 'State')], [['shared'], [['team-own', 'dead-lettered']]]);
  assert.equal((await events(tab)).length, 2);
  await tab.shows('Some groups that read it are hidden by your grants');
  assert.doesNotMatch((await Promise.all(replies)).join(), /secret/);
  assert.equal(await tab.main.locator('pre').textContent(), 'hello');
}, {});
