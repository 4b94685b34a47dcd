// Signing in to a follower of a secured cluster, and what grants allow there.
const assert = require('node:assert/strict');
const fs = require('node:fs');

const { HOUR } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture({ size: 2, secured: true, flags: ['--log-level', 'debug'] });

async function addUser(admin, name, right, topics) {
  const { secret } = await admin.call('CreateUser', { name });
  await admin.call('ChangeGrant', { name, grant: { right, topics } });
  return secret;
}

async function signIn(tab, key, secret) {
  await tab.page.getByLabel('Access key').fill(key);
  await tab.page.getByLabel('Secret').fill(secret);
  await tab.press('Sign in');
}

test('a link in plaintext leads over TLS, through the form, to its view, and the secret is kept nowhere', async (tab, admin) => {
  const secret = await addUser(admin, 'operator', 'RIGHT_ADMIN', '*'), addresses = [];
  await admin.send('orders', [{ id: 'due', delayMs: HOUR }]);
  tab.page.on('request', (request) => addresses.push(request.url()));
  await tab.page.goto(`${tab.url.replace('https', 'http')}#/timers/orders`);
  assert.equal(tab.page.url(), `${tab.url}#/timers/orders`);

  await signIn(tab, 'operator', 'not-the-secret');
  await tab.shows('secret is wrong');
  await signIn(tab, 'operator', `${secret} `);
  await tab.press('Cancel', tab.row('due'));
  await tab.agree('Cancel the timer', 'Cancelled');
  await tab.page.reload();
  await tab.shows('No timer is pending');
  await tab.shows('Signed in as operator', tab.page.locator('aside'));

  const kept = await tab.page.evaluate(() => [JSON.stringify(sessionStorage), document.documentElement.outerHTML]);
  const logs = cluster.nodes.map(({ log }) => fs.readFileSync(log, 'utf8'));
  for (const place of [...kept, ...addresses, ...logs]) assert.ok(!place.includes(secret), place);
  assert.deepEqual(await tab.page.context().storageState(), { cookies: [], origins: [] });
  assert.match(logs[1], /call=cancel-timer .*user=operator/);

  await tab.press('Sign out', tab.page);
  await tab.shows('Sign in to Ferry');
  // The node has ended the session too, so a copy of the token is of no use.
  await tab.page.evaluate((copy) => Object.assign(sessionStorage, JSON.parse(copy)), kept[0]);
  await tab.page.reload();
  await tab.shows('Sign in to Ferry');
});

test('a user sees and does only what is granted, until the secret is rotated', async (tab, admin) => {
  const secret = await addUser(admin, 'shop', 'RIGHT_SEND', 'shop-*');
  for (const topic of ['shop-orders', 'payroll']) await admin.send(topic, [{ id: `in-${topic}`, delayMs: HOUR }]);
  await tab.page.goto(`${tab.url}#/topics`);
  await signIn(tab, 'shop', secret);
  await tab.settles(() => tab.column('Name'), ['shop-orders']);
  for (const view of ['timers/payroll', 'search?q=in-payroll']) {
    await tab.visit(view);
    await tab.shows('User "shop" has no');
  }

  await tab.visit('timers/shop-orders');
  await tab.press('Pause firing');
  await tab.press('Pause', tab.dialog);
  await tab.shows('has no admin grant on topic "shop-orders"', tab.dialog);
  await tab.press('Go back', tab.dialog);
  assert.equal((await admin.call('DescribeTopic', { name: 'shop-orders' })).timersPaused, false);

  await admin.call('RotateSecret', { name: 'shop' });
  await tab.shows('Sign in to Ferry');
});

test('totals leave out what a user has no grant on, and say so', async (tab, admin) => {
  const secret = await addUser(admin, 'team', 'RIGHT_ADMIN', 'team-*');
  await admin.call('CreateGroup', { name: 'team-workers', topics: ['team-orders', 'salaries'] });
  await admin.call('CreateGroup', { name: 'auditors', topics: ['team-orders'] });
  await admin.send('team-orders', [{}, {}]);
  await admin.send('salaries', [{}, {}, {}]);
  await tab.page.goto(`${tab.url}#/groups`);
  await signIn(tab, 'team', secret);
  await tab.settles(() => tab.columns('Name', 'Backlog'), [['team-workers partly hidden', '2']]);
  await tab.follow('team-workers');
  await tab.shows('Some topics are hidden by your grants');
  assert.deepEqual([await tab.value('Backlog'), await tab.column('Topic')], ['2', ['team-orders']]);
  await tab.follow('team-orders');
  await tab.shows('Some groups are hidden by your grants');
  assert.doesNotMatch(await tab.main.textContent(), /auditors/);
}, {});

test('a user sees the schedules of their topics, and changes them only with the right to send', async (tab, admin) => {
  const secret = await addUser(admin, 'jobs', 'RIGHT_SEND', 'jobs-own');
  await admin.call('ChangeGrant', { name: 'jobs', grant: { right: 'RIGHT_CONSUME', topics: 'jobs-read', groups: 'g' } });
  for (const name of ['own', 'read', 'other']) {
    await admin.call('CreateSchedule', { name, config: { topic: `jobs-${name}`, everyMs: 1000 * HOUR, body: Buffer.from(`body of ${name}`) } });
  }
  await tab.page.goto(`${tab.url}#/schedules`);
  await signIn(tab, 'jobs', secret);
  await tab.settles(() => tab.column('Name'), ['own', 'read']);
  await tab.visit('schedules/other');
  await tab.shows('User "jobs" has no grant');
  assert.doesNotMatch(await tab.main.textContent(), /jobs-other/);

  await tab.visit('schedules/read');
  await tab.shows('body of read');
  for (const [action, verb] of [['Pause', 'Pause'], ['Trigger', 'Send it now'], ['Delete', 'Delete']]) {
    await tab.press(action);
    await tab.press(verb, tab.dialog);
    await tab.shows('has no send grant on topic "jobs-read"', tab.dialog);
    await tab.press('Go back', tab.dialog);
  }

  await tab.visit('schedules/own');
  await tab.shows('The body and the properties are hidden');
  await tab.press('Edit');
  await tab.dialog.getByLabel('Or every').fill('2000h');
  await tab.agree('Save', 'Saved own.');
  const { config } = await admin.call('DescribeSchedule', { name: 'own' });
  assert.deepEqual([config.everyMs, String(config.body)], [2000 * HOUR, 'body of own']);
}, {});

test('a user can sign in and see the nodes with no leader', async (tab, admin) => {
  const secret = await addUser(admin, 'on-call', 'RIGHT_SEND', 'nothing');
  await tab.page.goto(tab.url);
  await cluster.nodes[0].kill();
  await signIn(tab, 'on-call', secret);
  await tab.shows('There is no leader');
});
