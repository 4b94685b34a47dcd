// Sends three nodes a shop's traffic, and takes screenshots of the console: docs/console.png, and every view in
// light and dark, on a desktop and a phone, if given a folder. Run it through run.sh --screenshot.
const path = require('node:path');

const { sleep } = require('../clients/lib/wait');
const { HOUR, times } = require('./lib/admin');
const { Tab, launch } = require('./lib/browser');
const { Cluster } = require('./lib/cluster');

/** @import { Admin } from './lib/admin' */

const VIEWS = ['topics', 'topics/orders', 'groups', 'groups/billing', 'nodes', 'timers', 'timers/reminders', 'timers/renewals', 'schedules',
  'messages', 'messages/payments', 'messages/payments?offset=0',
  'overview', 'groups?sort=growth',
  'schedules/nightly-report', 'dead-letters/billing', 'dead-letters/billing?text=4101', 'search?by=key&topic=refunds&q=order-4101',
  'lite/chats', 'transactions', 'clients', 'search',
  'search?by=key&topic=payments&q=customer-7', 'search?q=receipt-1', 'search?by=key&q=invoice-9', 'topics/missing'];

/** The buttons of a view whose dialogs are photographed too. */
const DIALOGS = new Map([
  ['topics/orders', ['Send a message', 'Delete topic']], ['groups/billing', ['Change settings', 'Reset']], ['dead-letters/billing', ['Delete', 'Redrive all']],
]);

const SCREENS = { desktop: { width: 1280, height: 800 }, phone: { width: 375, height: 667 } };

/** @param {number} number */
const idOf = (number) => `01F2C7A9${(number * 2654435761 % 2 ** 32).toString(16).toUpperCase().padStart(8, '0')}00${number}`;

/**
 * Gives one key a cancelled timer, and a message that failed in several ways.
 * @param {Admin} admin
 */
async function stockStory(admin) {
  await admin.send('invoices', [{ id: idOf(400), keys: ['invoice-9'], delayMs: HOUR }, { id: idOf(401), keys: ['invoice-9'], body: '{"invoice": 9}' }]);
  await admin.call('CancelTimers', { topic: 'invoices', handles: ['key:invoice-9'] });
  for (const [i, answer] of [{ nack: true }, { suspend: true }, {}, undefined].entries()) {
    const [{ handle }] = await admin.take('invoices', 'mailer', 1, { clientId: `mailer-${i % 2 + 1}@10.0.4.2${i % 2}` });
    await admin.call(answer ? 'ChangeInvisible' : 'DeadLetter', { topic: 'invoices', group: 'mailer', handle, ...answer });
  }
  await admin.consume('invoices', 'audit', 1);
}

/** @param {Admin} admin */
async function stock(admin) {
  await stockStory(admin);
  // Two busy spells in the day. The golden ratio scatters them the same way each time.
  const due = times(6000, (i) => ({ i, hours: i * 0.618034 % 1 * 23 + 0.05 }))
    .filter(({ i, hours }) => i * 0.754877 % 1 < 0.08 + 0.6 * Math.exp(-(((hours - 5) / 2.5) ** 2)) + 0.4 * Math.exp(-(((hours - 16) / 3) ** 2)));
  await admin.send('reminders', due.map(({ i, hours }) => ({ id: idOf(i + 1000), keys: [`order-${i + 41000}`], tag: i % 3 ? 'unpaid' : 'review', delayMs: Math.round(hours * HOUR) })));
  await admin.send('renewals', times(20_000, (i) => ({ delayMs: Math.round((i / 20_000) ** 2 * 700 * HOUR) + HOUR })));
  const job = { topic: 'jobs', tag: 'report', properties: { properties: { region: 'eu' } }, body: Buffer.from('{"job": "sales-report", "period": "day"}') };
  await admin.call('CreateSchedule', { name: 'nightly-report', config: { ...job, cron: '30 2 * * *', zone: 'Europe/Berlin' } });
  await admin.call('CreateSchedule', { name: 'heartbeat', config: { ...job, everyMs: 1000 } });
  await admin.call('CreateSchedule', { name: 'weekly-digest', paused: true, config: { ...job, cron: '0 9 * * MON', zone: 'America/New_York' } });
  await admin.deadLetter('refunds', 'billing', times(4, (i) => ({ id: idOf(i + 100), keys: [`order-${i + 4100}`], body: `{"order": ${i + 4100}, "refund": "${i * 7 + 12}.50", "reason": "returned unopened"}` })));
  await admin.send('receipts', [{ id: 'receipt-1', body: Buffer.from(times(900, (i) => i * 37 % 256)) }]);
  await admin.send('payments', times(2, (i) => ({
    id: idOf(i + 200), keys: ['customer-7'], messageGroup: 'customer-7', tag: 'card', properties: { region: 'eu' }, body: `{"order": ${i + 4200}, "total": "19.90"}`,
  })));
  await admin.take('payments', 'ledger', 1, { clientId: 'ledger-2@10.0.4.17' });
  for (let i = 0; i < 2; i++) await admin.consume('payments', 'audit', 1);
  await admin.call('Send', { topic: 'payments', clientId: 'checkout-1', messages: [{ id: idOf(300), body: Buffer.from('charge'), transactional: true }] });
  await admin.call('CreateGroup', { name: 'gateway', config: { exclusive: true } });
  await admin.send('chats', times(20, (i) => ({ liteTopic: `chat-${i * i % 11 + 40}` })));
  for (const [i, name] of ['chat-40', 'chat-41', 'chat-44', 'chat-45'].entries()) {
    await admin.call('SyncLite', { topic: 'chats', group: 'gateway', clientId: `gateway-${i % 2 + 1}`, liteTopics: [name] });
  }
}

/**
 * @param {Admin} admin
 * @param {AbortSignal} stop
 */
async function trade(admin, stop) {
  for (let step = 0; !stop.aborted; step++) {
    await admin.send('orders', times(Math.round(60 + 40 * Math.sin(step / 12)), () => ({})));
    await admin.consume('orders', 'billing', 55, { clientId: 'billing-1@10.0.4.11' });
    await admin.consume('orders', 'shipping', 90, { clientId: 'shipping-1@10.0.4.12' });
    await sleep(200);
  }
}

/**
 * @param {Tab} tab
 * @param {string} folder
 * @param {string} name
 * @param {boolean} fullPage
 */
async function photograph({ page }, folder, name, fullPage) {
  for (const [screen, size] of Object.entries(SCREENS)) {
    await page.setViewportSize(size);
    for (const colorScheme of /** @type {const} */ (['dark', 'light'])) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ fullPage, path: path.join(folder, `${name.replace(/\W+/g, '-')}.${screen}.${colorScheme}.png`) });
    }
  }
}

/**
 * @param {import('playwright-core').Browser} browser
 * @param {Cluster} cluster
 * @param {string} folder
 * @param {RegExp} wanted
 */
async function photographAll(browser, { nodes: [{ admin, url }] }, folder, wanted) {
  const stop = new AbortController(), trading = trade(admin, stop.signal), tab = await Tab.open(browser, url);
  for (const view of VIEWS.filter((address) => wanted.test(address))) {
    await tab.visit(view);
    if (await tab.main.locator('.line, .waiting').count() > 0) await sleep(6500);
    await photograph(tab, folder, view, true);
    for (const name of DIALOGS.get(view) ?? []) {
      await tab.main.getByRole('button', { name, exact: true }).first().click();
      await tab.dialog.locator('[aria-disabled=false]').waitFor();
      await photograph(tab, folder, `${view} ${name}`, false);
      await tab.page.keyboard.press('Escape');
    }
  }
  stop.abort();
  await trading;
  await tab.close();
}

/**
 * @param {string | undefined} folder
 * @param {string} pattern of the views' addresses
 */
async function main(folder, pattern = '') {
  const cluster = new Cluster(), browser = await launch();
  try {
    await cluster.grow(3);
    await stock(cluster.nodes[0].admin);
    const tab = await Tab.open(browser, cluster.nodes[0].url, { viewport: { width: 1200, height: 718 } });
    await tab.visit('timers/reminders');
    await tab.page.screenshot({ path: path.join(__dirname, '../../docs/console.png') });
    await tab.close();
    if (folder) await photographAll(browser, cluster, folder, new RegExp(pattern));
  } finally {
    await Promise.all([browser.close(), cluster.stop()]);
  }
}

main(process.argv[2], process.argv[3]);
