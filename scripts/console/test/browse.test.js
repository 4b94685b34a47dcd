// Browsing a topic, on a secured node.
const assert = require('node:assert/strict');
const { text } = require('node:stream/consumers');

const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture({ secured: true });

test('a consumer pages through a topic both ways, narrows it, and opens a message', async (tab, admin) => {
  const long = 'long '.repeat(3000);
  await admin.send('orders', [...times(101, (i) => ({ id: `m${i}` })), { id: 'chat', liteTopic: 'chat-1', body: long }]);
  const ends = async () => (await tab.column('Message')).filter((_, i, all) => i === 0 || i === all.length - 1);
  const show = async (label, value) => {
    await tab.main.getByLabel(label).fill(value);
    await tab.press('Show');
    await tab.loaded();
  };
  await tab.visitAs('topics/orders', 'reader', await admin.addUser('reader', { right: 'RIGHT_CONSUME', topics: 'orders', groups: 'mine' }));
  await tab.follow('102');
  assert.deepEqual(await ends(), ['chat', 'm52']);
  await tab.follow('Next');
  await tab.follow('Next');
  assert.deepEqual(await ends(), ['m1', 'm0']);
  await tab.page.reload();
  await tab.follow('Previous');
  assert.deepEqual(await ends(), ['m51', 'm2']);
  assert.equal(await tab.main.getByRole('link', { name: 'm51' }).getAttribute('href'), '#/search?q=m51&topic=orders');

  await tab.main.getByLabel('Order').selectOption('oldest');
  await show('From', '2020-01-01T00:00');
  assert.deepEqual(await ends(), ['m0', 'm49']);
  await show(/^To \(America\/New_York\)/, '2020-03-08T02:30');
  await tab.shows('2020-03-08 02:30 does not exist in America/New_York');
  await show(/^To \(/, '2020-03-08T03:30');
  await tab.shows('No message matches');
  await show(/^To \(/, '');
  await show('Lite topic', 'chat-1 ');
  assert.deepEqual(await ends(), ['chat']);

  await tab.main.getByRole('link', { name: /^long long/ }).click();
  const [download] = await Promise.all([tab.page.waitForEvent('download'), tab.press('Save the body')]);
  assert.equal(await text(await download.createReadStream()), long);
  await tab.follow('Back to the list');
  assert.deepEqual(await ends(), ['chat']);
  assert.deepEqual((await admin.call('ListGroups')).groups, []);
}, { timezoneId: 'America/New_York' });

test('a sender sees the timeline of its topic, and none of the messages', async (tab, admin) => {
  await admin.send('private', [{ body: 'a secret' }, { delayMs: HOUR }]);
  await admin.send('others', [{ delayMs: HOUR }]);
  await tab.visitAs('timers/private', 'sender', await admin.addUser('sender', { right: 'RIGHT_SEND', topics: 'private' }));
  await tab.shows('1 timer, each one counted');
  for (const view of ['messages/private', 'messages/private?offset=0', 'timers/others']) {
    await tab.visit(view);
    await tab.shows('This page could not be loaded');
    assert.doesNotMatch(await tab.main.innerText(), /a secret|counted/);
  }
}, {});
