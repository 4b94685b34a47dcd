// Sending a message, and managing topics and groups, on a secured node.
const assert = require('node:assert/strict');

const { HOUR } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture({ secured: true });

let signedIn = false;

/** Opens a view as a user who may administer the names that start with shop-. */
async function visit(tab, admin, view) {
  if (signedIn) return tab.visit(view);
  signedIn = true;
  await tab.visitAs(view, 'shop', await admin.addUser('shop', { right: 'RIGHT_ADMIN', topics: 'shop-*' }));
}

async function fill(tab, values) {
  for (const [label, value] of Object.entries(values)) {
    const field = tab.dialog.getByLabel(label, { exact: true });
    await (await field.evaluate(({ tagName }) => tagName === 'SELECT') ? field.selectOption({ label: value }) : field.fill(value));
  }
}

async function refusedWith(tab, verb, reason) {
  await tab.press(verb, tab.dialog);
  await tab.shows(reason, tab.dialog.getByRole('alert'));
}

test('a message is sent once, though its button is pressed twice and its answer is lost', async (tab, admin) => {
  await admin.call('CreateTopic', { name: 'shop-sends' });
  await visit(tab, admin, 'topics/shop-sends');
  await tab.press('Send a message');
  await fill(tab, { 'Body': ' {"a": 1}\n', 'Tag': 'card ', 'Keys, one a line': 'k1\n k2\n', 'Properties, one a line': 'region', 'Type': 'FIFO', 'Message group': 'g7' });
  await refusedWith(tab, 'Send', 'not of the form name=value');
  await fill(tab, { 'Properties, one a line': 'region = eu=1' });
  await tab.page.route('**/messages?*', async (route) => {
    await route.fetch();
    await route.abort();
  }, { times: 1 });
  await tab.dialog.locator('form').evaluate((form) => [form.requestSubmit(), form.requestSubmit()]);
  await tab.shows('may or may not have been done', tab.dialog);
  await tab.agree('Send', 'An earlier try had sent');
  const [{ message }, ...more] = await admin.take('shop-sends', 'shop-g', 9);
  assert.deepEqual([String(message.body), message.tag, message.keys, message.properties, message.messageGroup, more],
    [' {"a": 1}\n', 'card', ['k1', 'k2'], { region: 'eu=1' }, 'g7', []]);
  assert.equal((await admin.call('DescribeTopic', { name: 'shop-sends' })).nextOffset, 1);
  await tab.follow(message.id, tab.page.locator('#toast'));
  await tab.shows('region=eu=1');
});

test('the send form has the field that a topic\'s type needs', async (tab, admin) => {
  const first = async (topic) => (await admin.take(topic, 'shop-g'))[0].message;
  for (const [type, values, stored, expected] of [
    ['delay', { Delay: '1h' }, async (topic) => Math.round(((await admin.call('ListTimers', { topic })).timers[0].dueMs - Date.now()) / HOUR), 1],
    ['lite', { 'Lite topic': 'chat' }, async (topic) => (await first(topic)).liteTopic, 'chat'],
    ['priority', { Priority: '7' }, async (topic) => (await first(topic)).priority, 7],
    ['transaction', {}, async (topic) => (await admin.call('ListTransactions', { topic })).transactions.length, 1],
  ]) {
    const name = `shop-${type}`;
    await admin.call('CreateTopic', { name, config: { type: `TOPIC_TYPE_${type.toUpperCase()}` } });
    await visit(tab, admin, `topics/${name}`);
    await tab.press('Send a message');
    await fill(tab, { Body: 'x', ...values });
    await tab.agree('Send', ` to ${name}.`);
    assert.equal(await stored(name), expected);
  }
});

test('a topic is created, changed without undoing a colleague\'s change, and deleted by its name', async (tab, admin) => {
  const name = 'shop-new', config = async () => (await admin.call('DescribeTopic', { name })).config;
  await visit(tab, admin, 'topics');
  await tab.press('New topic');
  await fill(tab, {
    'Name': 'payroll', 'Type': 'delay', 'Retention, or forever': '36h', 'Size limit, or 0 for none': '1536MiB', 'Keep unacked past the retention': 'No',
    'Delete a lite topic when idle for': '90s', 'Queues for classic clients': '4',
  });
  await refusedWith(tab, 'Create', /Your grants do not allow this.*payroll/);
  await fill(tab, { Name: `${name} ` });
  await tab.agree('Create', 'Created shop-new.');
  const created = { type: 'TOPIC_TYPE_DELAY', retentionMs: 36 * HOUR, maxBytes: 1536 << 20, keepUnacked: false, liteIdleMs: 90_000, queues: 4 };
  assert.deepEqual(await config(), created);

  await tab.press('Change settings');
  await admin.call('UpdateTopic', { name, config: { maxBytes: 5 << 20 } });
  for (const [retention, reason] of [['soon', 'soon'], ['', 'put back 1d12h']]) {
    await fill(tab, { 'Retention, or forever': retention });
    await refusedWith(tab, 'Save', reason);
  }
  await fill(tab, { 'Retention, or forever': 'forever' });
  await tab.agree('Save', 'Saved shop-new.');
  assert.deepEqual(await config(), { ...created, maxBytes: 5 << 20, retentionMs: 0 });

  await admin.send(name, [{ delayMs: HOUR }, { delayMs: HOUR }]);
  await tab.press('Delete topic');
  await tab.shows('2 pending timers', tab.dialog);
  await fill(tab, { 'Type the topic\'s name': 'shop-ne' });
  await refusedWith(tab, 'Delete', 'not its name');
  await config();
  await fill(tab, { 'Type the topic\'s name': name });
  await tab.agree('Delete', 'Deleted shop-new.');
  await assert.rejects(config, /does not exist/);
});

test('a group is created, changed, reset, made to forget a topic, and deleted', async (tab, admin) => {
  const name = 'shop-workers', group = () => admin.call('DescribeGroup', { name });
  await admin.send('shop-jobs', [{}, {}, {}]);
  await visit(tab, admin, 'groups');
  await tab.press('New group');
  await fill(tab, { 'Name': name, 'Add topics, with commas between': 'shop-jobs', 'Attempts': '3', 'Back-off, with commas between': '10s 30s', 'FIFO': 'Yes' });
  await refusedWith(tab, 'Create', 'put a comma between items');
  await fill(tab, { 'Back-off, with commas between': '10s, 1m30s' });
  await tab.agree('Create', 'Created shop-workers.');
  await tab.press('Change settings');
  await fill(tab, { 'Longest hold': '1h', 'Order batch': '8', 'Lite topics for a consumer': '5', 'One consumer for a lite topic': 'Yes' });
  await tab.agree('Save', 'Saved shop-workers.');
  const { maxAttempts, backoffMs, fifo, maxHoldMs, orderBatch, liteQuota, exclusive } = (await group()).config;
  assert.deepEqual([maxAttempts, backoffMs, fifo, maxHoldMs, orderBatch, liteQuota, exclusive], [3, [10_000, 90_000], true, HOUR, 8, 5, true]);

  for (const [to, effect, before, after] of [['The latest', 'skips its whole backlog', 3, 0], ['The earliest message', 'every message that the topic', 0, 3]]) {
    await tab.press('Reset', tab.row('shop-jobs'));
    await fill(tab, { 'Reset to': to });
    await tab.shows(new RegExp(`backlog of ${before} in.*${effect}`), tab.dialog);
    await tab.agree('Reset', `Its backlog there is now ${after}.`);
  }
  await admin.call('ResetGroup', { group: name, topic: 'shop-jobs' });
  await tab.press('Reset', tab.row('shop-jobs'));
  await fill(tab, { 'Reset to': 'A time', 'Time (UTC)': '2999-01-01T00:00' });
  await refusedWith(tab, 'Reset', 'is in the future');
  await fill(tab, { 'Time (UTC)': '2020-01-01T00:00' });
  await tab.agree('Reset', 'Its backlog there is now 3.');

  await admin.call('DeadLetter', { topic: 'shop-jobs', group: name, handle: (await admin.take('shop-jobs', name))[0].handle });
  await tab.press('Forget', tab.row('shop-jobs'));
  await tab.shows('backlog of 2 in', tab.dialog);
  await tab.agree('Forget', 'no longer reads shop-jobs');
  await tab.press('Delete group');
  await tab.shows(/place in 0 topics.*1 dead letter/, tab.dialog);
  await fill(tab, { 'Type the group\'s name': name });
  await tab.agree('Delete', 'Deleted shop-workers.');
  await assert.rejects(group, /does not exist/);
});

test('a user who may only read is told so by each action, and can still search and export', async (tab, admin) => {
  await admin.deadLetter('lent', 'readers', [{ id: 'kept', body: 'needle' }]);
  const secret = await admin.addUser('reader', ...['lent', '%DLQ%readers'].map((topics) => ({ right: 'RIGHT_CONSUME', topics, groups: 'readers' })));
  await tab.visitAs('dead-letters/readers?text=needle', 'reader', secret);
  await tab.press('Export all matches');
  await tab.agree('Export', 'Exported 1 dead letter.');
  for (const [view, action, verb, values = {}] of [
    ['dead-letters/readers', 'Redrive', 'Redrive'], ['dead-letters/readers', 'Delete all', 'Delete'],
    ['topics/lent', 'Send a message', 'Send', { Body: 'x' }], ['topics/lent', 'Delete topic', 'Delete', { 'Type the topic\'s name': 'lent' }],
    ['groups/readers', 'Change settings', 'Save', { Attempts: '2' }], ['groups/readers', 'Reset', 'Reset', { 'Reset to': 'The latest' }], ['groups/readers', 'Forget', 'Forget'],
  ]) {
    await tab.visit(view);
    await tab.press(action);
    await fill(tab, values);
    await refusedWith(tab, verb, /Your grants do not allow this.*"reader" has no/);
    await tab.press('Go back', tab.dialog);
  }
  await admin.deadLetter('secret', 'others', [{ id: 'hidden' }]);
  await tab.visit('dead-letters/others?id=hidden');
  await tab.shows('"reader" has no');
}, {});
