// Views and dialogs that go by time: the timeline, typed times, and browsing a topic.
const assert = require('node:assert/strict');

const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

const DAY = 24 * HOUR, YEAR = new Date().getUTCFullYear() + 2;
const midnight = Math.ceil(Date.now() / DAY + 3) * DAY;
const barsOf = (tab) => tab.main.locator('.bars a').evaluateAll((bars) => bars.map((bar) => bar.title.replace(/,? due from.*/, '')));

/** Returns the date of a month's first or second Sunday, when New York changes its clocks. */
function sunday(month, nth) {
  const first = new Date(Date.UTC(YEAR, month - 1, 1));
  return new Date(first.getTime() + ((7 - first.getUTCDay()) % 7 + 7 * (nth - 1)) * DAY).toISOString().slice(0, 10);
}

test('the timeline is exact and live, even for batches that share a due time', async (tab, admin) => {
  await admin.send('crowd', [
    ...times(622, () => ({ dueMs: midnight })),
    ...times(3000, (i) => ({ dueMs: midnight + 2 * HOUR - 1 - Math.floor(i / 250) })),
    ...times(300, () => ({ dueMs: midnight + 2 * HOUR })),
  ]);
  await tab.visit(`timers/crowd?from=${midnight}&to=${midnight + 40 * HOUR}`);
  assert.deepEqual(await barsOf(tab), ['622 timers', '3,000 timers', '300 timers']);
  await admin.send('crowd', [{ dueMs: midnight + HOUR - 1 }, { dueMs: midnight + 900 * DAY }]);
  await tab.settles(() => barsOf(tab), ['623 timers', '3,000 timers', '300 timers']);
  await tab.follow('All');
  assert.deepEqual(await barsOf(tab), ['3,923 timers', '1 timer']);
});

test('a reschedule refuses a time that the clocks skip, and asks about one that they repeat', async (tab, admin) => {
  await admin.send('moves', [{ id: 'moved', dueMs: midnight }]);
  const due = async () => (await admin.call('ListTimers', { topic: 'moves' })).timers[0].dueMs;
  const submit = async (time) => {
    await tab.dialog.getByLabel('Or at').fill(time);
    await tab.press('Reschedule', tab.dialog);
    await tab.shows(/did not work|is now due/, tab.page.locator('body'));
  };
  await tab.visit('timers/moves');
  await tab.press('Reschedule');
  await submit(`${sunday(3, 2)}T02:30`);
  assert.equal(await due(), midnight);
  await tab.shows('Or at (America/New_York)', tab.dialog);
  await tab.shows('02:30 does not exist in America/New_York', tab.dialog);
  assert.equal(await tab.dialog.getByLabel('Which of the two').isVisible(), false);

  await submit(`${sunday(11, 1)}T01:30`);
  await tab.shows('01:30 comes twice in America/New_York', tab.dialog);
  assert.equal(await due(), midnight);
  await tab.dialog.getByLabel('Which of the two').selectOption({ label: 'The second, after the clocks go back' });
  await tab.agree('Reschedule', '01:30:00 -05:00');
  assert.equal(await due(), Date.parse(`${sunday(11, 1)}T01:30-05:00`));
}, { timezoneId: 'America/New_York' });
