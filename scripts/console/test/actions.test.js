// Timers and transactions: their views, and each change that they offer.
const assert = require('node:assert/strict');

const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

const DAY = 24 * HOUR;
const midnight = Math.ceil(Date.now() / DAY + 2) * DAY;

const timersOf = async (admin, topic) => (await admin.call('ListTimers', { topic })).timers;
const idsOf = (deliveries) => deliveries.map(({ message }) => message.id);
const barsOf = (tab) => tab.main.locator('.bars a').evaluateAll((bars) => bars.map((bar) => bar.title.replace(/,? due from.*/, '')));

test('the timeline counts timers by due time, and a bar or a range narrows the list', async (tab, admin) => {
  await admin.send('spread', [
    { id: 'soon', delayMs: HOUR / 2, keys: ['k'] },
    ...times(60, (i) => ({ id: `mid-${i}`, dueMs: midnight + i })),
    ...times(2, (i) => ({ id: `far-${i}`, dueMs: midnight + 20 * DAY, keys: ['k'] })),
  ]);
  await tab.visit('timers');
  assert.deepEqual(await tab.columns('Topic', 'Firing', 'Pending'), [['spread', 'on', '63']]);
  await tab.follow('spread');
  assert.deepEqual(await barsOf(tab), ['1 timer', '60 timers', '2 timers']);
  await tab.shows('63 timers, each one counted');
  await tab.follow('Next');
  assert.deepEqual((await tab.column('Message')).slice(-3), ['mid-59', 'far-0', 'far-1']);

  await tab.main.getByRole('link', { name: /^2 timers due/ }).click();
  await tab.settles(() => tab.column('Message'), ['far-0', 'far-1']);
  await tab.follow('Next hour');
  assert.deepEqual([await barsOf(tab), await tab.column('Message')], [['1 timer'], ['soon']]);
  await tab.follow('All');
  await tab.enter('Key', 'k');
  assert.deepEqual(await tab.column('Message'), ['soon', 'far-0', 'far-1']);
});

test('a cancel asks first, and reports a timer that has fired meanwhile', async (tab, admin) => {
  const [, , raced] = await admin.send('cancels', ['kept', 'dropped', 'raced'].map((id) => ({ id, delayMs: HOUR })));
  await tab.visit('timers/cancels');
  await tab.press('Cancel', tab.row('kept'));
  await tab.page.keyboard.press('Enter'); // The focus starts on the button that dismisses the dialog.
  await tab.dialog.waitFor({ state: 'hidden' });
  await tab.press('Cancel', tab.row('kept'));
  await tab.page.keyboard.press('Escape');
  await tab.press('Cancel', tab.row('dropped'));
  await tab.agree('Cancel the timer', 'Cancelled the timer of dropped');
  assert.deepEqual(await tab.column('Message'), ['kept', 'raced']);

  await tab.press('Cancel', tab.row('raced'));
  await admin.call('RescheduleTimer', { topic: 'cancels', handle: raced.handle, delayMs: 0 });
  assert.deepEqual(idsOf(await admin.take('cancels', 'g', 9, { waitMs: 30_000 })), ['raced']);
  await tab.press('Cancel the timer', tab.dialog);
  await tab.shows('The timer is not pending', tab.dialog);
  assert.deepEqual((await timersOf(admin, 'cancels')).map(({ messageId }) => messageId), ['kept']);
});

test('a reschedule takes a delay or a time in the browser\'s zone, and refuses the unclear', async (tab, admin) => {
  await admin.send('moves', [{ id: 'moved', delayMs: HOUR }]);
  const due = async () => (await timersOf(admin, 'moves'))[0].dueMs, original = await due();
  const fill = async (delay, at) => {
    await tab.dialog.getByLabel('Delay').fill(delay);
    await tab.dialog.getByLabel('Or at').fill(at);
  };
  await tab.visit('timers/moves');
  await tab.press('Reschedule');
  for (const [delay, at, reason] of [
    ['', '', 'either a delay or a time'], ['', '2001-01-01T00:00', 'has passed'], ['5', '2001-01-01T00:00', 'either a delay or a time'],
    ['9999999', '', 'max-delay'], ['99999999', '', 'over the limit'],
  ]) {
    await fill(delay, at);
    await tab.press('Reschedule', tab.dialog);
    await tab.shows(reason, tab.dialog);
  }
  assert.equal(await due(), original);

  const before = Date.now();
  await fill('1.5', '');
  await tab.dialog.getByLabel('Unit').selectOption('days');
  await tab.agree('Reschedule', 'moved is now due');
  const from = await due() - 36 * HOUR;
  assert.ok(before <= from && from <= Date.now() + 1, `${from}`);

  const date = new Date(midnight).toISOString().slice(0, 10);
  await tab.press('Reschedule');
  await fill('', `${date}T09:00`);
  await tab.agree('Reschedule', `${date} 09:00:00`);
  assert.equal(await due(), midnight);
  await tab.shows(`${date} 09:00:00`, tab.row('moved'));
}, { timezoneId: 'Asia/Tokyo' });

test('pausing holds a due timer, and resuming fires it', async (tab, admin) => {
  const [{ handle }] = await admin.send('held', [{ id: 'waits', delayMs: HOUR }]);
  await tab.visit('timers/held');
  await tab.press('Pause firing');
  await tab.agree('Pause', 'Paused the timers of held');
  await admin.call('RescheduleTimer', { topic: 'held', handle, dueMs: Date.now() - HOUR });
  await tab.refresh();
  await tab.shows(/Firing is paused.*Amber bars are overdue/);
  assert.deepEqual(await admin.take('held', 'g'), []);

  await tab.press('Resume firing');
  await tab.agree('Resume', 'Resumed the timers of held');
  assert.deepEqual(idsOf(await admin.take('held', 'g', 1, { waitMs: 30_000 })), ['waits']);
  await tab.refresh();
  await tab.shows('No timer is pending');
});

test('times are counted from the node\'s clock, not the browser\'s', async (tab, admin) => {
  await admin.send('clocks', [{ delayMs: 5.5 * DAY + HOUR / 2 }]);
  await tab.page.clock.install({ time: Date.now() + 30 * DAY });
  await tab.visit('timers/clocks');
  assert.equal(await tab.value('First due'), 'in 5d 12h');
}, {});

test('undecided transactions are listed, committed and rolled back', async (tab, admin) => {
  for (const [topic, id] of [['payments', 'yes'], ['payments', 'no'], ['other', 'open']]) {
    await admin.call('Send', { topic, clientId: 'checkout-1', messages: [{ id, body: Buffer.from(id), transactional: true }] });
  }
  await tab.visit('transactions');
  assert.deepEqual((await tab.columns('Message', 'Topic', 'State', 'Producer'))[2], ['open', 'other', 'open', 'checkout-1']);
  await tab.enter('Topic, id or producer', 'payments');
  await tab.press('Roll back', tab.row('no'));
  await tab.agree('Roll back', 'Rolled back no');
  await tab.press('Commit', tab.row('yes'));
  await tab.agree('Commit', 'Committed yes');
  await tab.shows('Nothing matches');
  assert.deepEqual(idsOf(await admin.take('payments', 'g', 9)), ['yes']);
});

test('an action that a colleague has already taken is not reported as this user\'s', async (tab, admin) => {
  const [{ handle }] = await admin.send('shared', [{ id: 'timer', delayMs: HOUR }]);
  const half = async (id) => (await admin.call('Send', { topic: 'shared', messages: [{ id, body: Buffer.from(id), transactional: true }] })).receipts[0];
  const [yes, no] = [await half('yes'), await half('no')];
  await admin.call('CreateSchedule', { name: 'job', config: { topic: 'shared', everyMs: DAY, body: Buffer.from('x') } });
  const said = [];
  for (const [view, row, action, verb, call, request] of [
    ['timers/shared', '', 'Pause firing', 'Pause', 'PauseTimers', { topic: 'shared', paused: true }],
    ['timers/shared', '', 'Resume firing', 'Resume', 'PauseTimers', { topic: 'shared', paused: false }],
    ['timers/shared', 'timer', 'Cancel', 'Cancel the timer', 'CancelTimers', { topic: 'shared', handles: [handle] }],
    ['transactions?topic=shared', 'yes', 'Commit', 'Commit', 'EndTransaction', { transactionId: yes.transactionId, commit: true }],
    ['transactions?topic=shared', 'no', 'Roll back', 'Roll back', 'EndTransaction', { transactionId: no.transactionId }],
    ['schedules/job', '', 'Pause', 'Pause', 'PauseSchedule', { name: 'job', paused: true }],
  ]) {
    await tab.visit(view);
    await tab.press(action, row ? tab.row(row) : tab.main);
    await admin.call(call, request);
    await tab.agree(verb, /./);
    said.push(await tab.page.locator('#toast').textContent());
  }
  assert.deepEqual(said, ['The timers of shared were already paused.', 'The timers of shared were already firing.', 'The timer of timer had already been cancelled.',
    'yes had already been committed.', 'no had already been rolled back.', 'job was already paused.']);
});
