// Recurring schedules: the list, one schedule, and every change to them.
const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

/** No test lasts until its first tick. */
const YEARLY = { everyMs: 365 * 86_400_000 };

const create = (admin, name, config = YEARLY, paused = false) =>
  admin.call('CreateSchedule', { name, paused, config: { topic: 'jobs', body: Buffer.from('run'), ...config } });
const describe = (admin, name) => admin.call('DescribeSchedule', { name });
const fill = async (tab, fields) => {
  for (const [label, text] of Object.entries(fields)) await tab.dialog.getByLabel(label, { exact: true }).fill(text);
};

test('schedules are listed in pages, by a part of their names and by topic', async (tab, admin) => {
  await tab.visit('schedules');
  await tab.shows('No schedules to show');
  const names = times(52, (i) => `bulk-${String(i).padStart(2, '0')}`);
  await Promise.all(names.map((name) => create(admin, name)));
  await create(admin, 'eu%report', { topic: 'eu%reports', cron: '30 2 * * 1', zone: 'Asia/Tokyo' }, true);
  await tab.refresh();
  assert.deepEqual(await tab.column('Name'), names.slice(0, 50));
  await tab.follow('Next');
  const [, last, report] = await tab.columns('Name', 'State', 'Next tick', 'When', 'Topic');
  assert.deepEqual(last, ['bulk-51', 'active', 'in 364d 23h', 'every 365d', 'jobs']);
  assert.deepEqual(report, ['eu%report', 'paused', '–', '30 2 * * 1 Asia/Tokyo', 'eu%reports']);
  await tab.enter('Name contains', ' LK-5 ');
  assert.deepEqual(await tab.column('Name'), names.slice(50));
  await tab.enter('Name contains', 'no such');
  await tab.shows('Nothing matches');

  await tab.visit('topics/eu%25reports');
  await tab.follow('1');
  assert.deepEqual(await tab.column('Name'), ['eu%report']);
  await tab.follow('eu%report');
  const { nextMs } = await describe(admin, 'eu%report'), ticks = await tab.columns('Due', 'In Asia/Tokyo');
  assert.equal(nextMs.length, 5);
  assert.deepEqual(ticks.map(([due]) => Date.parse(`${due.slice(0, 19)}Z`)), nextMs);
  for (const [, there] of ticks) assert.match(there, /^Mon.* 02:30:00/);
});

test('a schedule is resumed and paused, and counts what it fired and missed', async (tab, admin) => {
  await create(admin, 'beat', { topic: 'beats', everyMs: 1000 }, true);
  await until('two overdue ticks', async () => (await describe(admin, 'beat')).overdue >= 2);
  await tab.visit('schedules/beat');
  await tab.shows(/This schedule is paused. \d+ ticks are overdue/);
  await tab.press('Resume');
  await tab.agree('Resume', 'Resumed beat.');
  await until('a tick', async () => (await describe(admin, 'beat')).fired > 0);
  await tab.press('Pause');
  await tab.agree('Pause', 'Paused beat.');
  const { paused, fired, missed } = await describe(admin, 'beat');
  assert.ok(paused && missed > 0);
  assert.deepEqual([await tab.value('Fired'), await tab.value('Missed')], [String(fired), String(missed)]);

  await admin.call('PauseTimers', { topic: 'beats', paused: true });
  await tab.shows('Its topic is paused');
});

test('a trigger sends one message even if its answer is lost, and a delete returns to the list', async (tab, admin) => {
  await create(admin, 'once', { ...YEARLY, topic: 'triggered' });
  await tab.visit('schedules/once');
  await tab.page.route('**/trigger?*', (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await tab.press('Trigger');
  await tab.press('Send it now', tab.dialog);
  await tab.shows('may or may not have been done', tab.dialog);
  await tab.agree('Send it now', /Sent \w+ to triggered/);
  assert.deepEqual([await tab.value('Triggered'), (await admin.take('triggered', 'g', 5)).length], ['1', 1]);

  await tab.press('Delete');
  await tab.agree('Delete', 'Deleted once.');
  await tab.card('All schedules').waitFor();
  await assert.rejects(describe(admin, 'once'), /does not exist/);
});

test('a schedule is created and edited, and a mistake stays in the form', async (tab, admin) => {
  const markup = '<img src=x onerror=alert(1)>\nsecond line';
  await tab.visit('schedules');
  await tab.press('New schedule');
  await fill(tab, { 'Name': 'made', 'Topic': 'jobs', 'Cron expression': '0 0 30 2 *', 'Its time zone': 'Europe/Berlin', 'Or every': '1h', 'Body': markup });
  await tab.press('Create', tab.dialog);
  await tab.shows('Give either a cron expression or an interval', tab.dialog);
  await fill(tab, { 'Or every': '' });
  await tab.press('Create', tab.dialog);
  await tab.shows(/That did not work.*never/, tab.dialog);
  await fill(tab, { 'Cron expression': '0 0 29 2 *' });
  await tab.agree('Create', 'Created made.');
  await tab.card('Next ticks').waitFor();
  assert.equal(await tab.main.locator('pre').textContent(), markup);

  await tab.press('Edit');
  await fill(tab, { 'Cron expression': '', 'Or every': '30 days', 'Tag': 'monthly' });
  await tab.agree('Save', 'Saved made.');
  const { config } = await describe(admin, 'made');
  assert.deepEqual([config.cron, config.zone, config.everyMs, config.tag, String(config.body)], ['', '', 30 * 86_400_000, 'monthly', markup]);
});

test('an edit keeps what the form cannot show', async (tab, admin) => {
  for (const [name, body] of [['binary', Buffer.from([0xff, 0, 1])], ['crlf', Buffer.from('a\r\nb')]]) {
    const before = await create(admin, name, { everyMs: YEARLY.everyMs + 1001, body, keys: { keys: ['k'] }, properties: { properties: { region: 'eu' } } });
    await tab.visit(`schedules/${name}`);
    await tab.shows('region=eu');
    await tab.press('Edit');
    await fill(tab, { Tag: 'new' });
    await tab.agree('Save', `Saved ${name}.`);
    const after = await describe(admin, name);
    assert.deepEqual([after.config, after.nextMs], [{ ...before.config, tag: 'new' }, before.nextMs]);
  }
});

test('the views and the form fit a phone', async (tab, admin) => {
  await create(admin, 'phone', { cron: '0 0 29 2 *', zone: 'America/Argentina/Buenos_Aires' }, true);
  for (const view of ['schedules?topic=jobs', 'schedules/phone']) {
    await tab.visit(view);
    assert.equal(await tab.page.evaluate(() => document.documentElement.scrollWidth), 390);
  }
  await tab.press('Edit');
  assert.ok(await tab.dialog.evaluate((dialog) => dialog.scrollWidth <= dialog.clientWidth));
}, { viewport: { width: 390, height: 800 } });
