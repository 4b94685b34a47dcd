// What a page of another site can do with an unsecured node on loopback: link to it, and no more.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const http = require('node:http');

const { HOUR } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture({ flags: ['--console-hosts', 'ferry.test'] });

/** Runs a function with a page from another port, under each kind of host that a browser tells apart. */
async function fromOtherSites(tab, run) {
  const server = http.createServer((_, response) => response.setHeader('Content-Type', 'text/html').end('<title>Elsewhere</title><body>'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  try {
    for (const host of ['127.0.0.1', 'elsewhere.test']) {
      const page = await tab.page.context().newPage();
      await page.goto(`http://${host}:${server.address().port}/`);
      await run(page);
      await page.close();
    }
  } finally {
    server.close().closeAllConnections();
  }
}

/** Cancels the timer with the key k, as the console's own page would. */
const cancel = ([url, topic]) => fetch(`${url}v1/topics/${topic}/timers/cancel`, {
  method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify({ key: 'k' }),
}).then((response) => response.status, () => 'blocked');

const pending = async (admin, name) => (await admin.call('DescribeTopic', { name })).timersPending;
const schedule = (admin, topic) => admin.send(topic, [{ delayMs: HOUR, keys: ['k', 'a=b'] }]);

test('another site\'s script or form cannot act', async (tab, admin) => {
  await schedule(admin, 'orders');
  // The console is also reached by a name in plaintext, where a browser sends no Sec-Fetch headers.
  const urls = [tab.url, tab.url.replace('127.0.0.1', 'ferry.test')];
  await fromOtherSites(tab, async (page) => {
    const site = page.url();
    for (const url of urls) {
      const action = `${url}v1/topics/orders/timers/cancel`;
      assert.equal(await page.evaluate(cancel, [url, 'orders']), 'blocked');
      await page.evaluate((to) => fetch(to, { method: 'POST', mode: 'no-cors', body: '{"key":"k"}' }).catch(() => {}), action);

      // A text/plain form sends NAME=VALUE, which can be made to form valid JSON.
      await page.setContent(`<form method=post enctype=text/plain action="${action}"><button name='{"key":"a' value='b"}'>Win`);
      const [response] = await Promise.all([page.waitForResponse(action), page.getByRole('button').click()]);
      assert.equal(response.status(), 403);
      await page.goto(site);
    }
  });
  assert.equal(await pending(admin, 'orders'), 1);

  await tab.visit('nodes');
  assert.equal(await tab.page.evaluate(cancel, [tab.url, 'orders']), 200);
  assert.equal(await pending(admin, 'orders'), 0);
});

test('another site cannot frame the console or load its files, and can link to a view', async (tab, admin) => {
  await schedule(admin, 'linked');
  await fromOtherSites(tab, async (page) => {
    for (const url of [tab.url, tab.url.replace('127.0.0.1', 'ferry.test')]) {
      await page.setContent(`<iframe src="${url}"></iframe><img src="${url}console/icon.svg">`);
      assert.match(await page.frames()[1].evaluate(() => location.href), /^chrome-error:/);
      assert.equal(await page.locator('img').evaluate((image) => image.naturalWidth), 0);
    }
    await page.setContent(`<a href="${tab.url}#/timers/linked">Runbook</a>`);
    await page.getByRole('link').click();
    await page.getByText('1 timer, each one counted').waitFor();
  });
});

test('a name that was pointed at the node gets nothing, unless the operator gave it', async (tab, admin) => {
  await schedule(admin, 'rebound');
  const page = await tab.page.context().newPage(), [rebound, given] = ['rebound.test', 'ferry.test'].map((name) => tab.url.replace('127.0.0.1', name));
  const refusal = await page.goto(rebound);
  assert.equal(refusal.status(), 403);
  assert.match(await refusal.text(), /--console-hosts/);

  // This page has no Content-Security-Policy, like one that the name's owner served before rebinding its DNS.
  await page.goto(`${rebound}livez`);
  assert.equal(await page.evaluate(cancel, [rebound, 'rebound']), 403);
  assert.equal(await pending(admin, 'rebound'), 1);

  await page.goto(`${given}#/timers/rebound`);
  await page.getByRole('button', { name: 'Cancel' }).click();
  await page.getByRole('button', { name: 'Cancel the timer' }).click();
  await page.getByText('No timer is pending').waitFor();
});
