// Headless Chromium, and a tab with the console in it.
const assert = require('node:assert/strict');
const { isDeepStrictEqual } = require('node:util');

const { chromium } = require('playwright-core');

const { until } = require('../../clients/lib/wait');

/** @import { Browser, BrowserContextOptions, Locator, Page } from 'playwright-core' */

/** Long enough for a busy machine. It only turns a hang into a failure. */
const WAIT_TIMEOUT_MS = 30_000;

/** Names under .test resolve to loopback, and no other name resolves. */
const launch = () => chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ['--disable-quic', '--disable-gpu', '--disable-software-rasterizer', '--no-proxy-server', '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
});

class Tab {
  /**
   * What no page of the console may do: throw, violate its Content-Security-Policy, open an alert or call
   * another origin.
   * @type {string[]}
   */
  faults = [];
  /**
   * The methods and paths of the calls that the page has made.
   * @type {string[]}
   */
  calls = [];

  /**
   * @param {Browser} browser
   * @param {string} url
   * @param {BrowserContextOptions} options
   */
  static async open(browser, url, options = {}) {
    // The browser does not trust the cluster's CA.
    const context = await browser.newContext({ ignoreHTTPSErrors: true, timezoneId: 'UTC', viewport: { width: 1280, height: 800 }, ...options });
    context.setDefaultTimeout(WAIT_TIMEOUT_MS);
    return new Tab(await context.newPage(), url);
  }

  /**
   * @param {Page} page
   * @param {string} url
   */
  constructor(page, url) {
    this.page = page;
    this.url = url;
    this.main = page.locator('main');
    this.dialog = page.getByRole('dialog');
    page.on('pageerror', (error) => this.faults.push(String(error.stack)));
    page.on('dialog', (alert) => alert.dismiss().then(() => this.faults.push(`an alert said ${alert.message()}`)));
    page.on('console', (line) => line.type() === 'error' && !line.text().startsWith('Failed to load resource') && this.faults.push(line.text()));
    page.on('request', (request) => {
      const { host, pathname } = new URL(request.url());
      if (host !== new URL(this.url).host) this.faults.push(`a request went to ${request.url()}`);
      if (pathname.startsWith('/v1/')) this.calls.push(`${request.method()} ${pathname}`);
    });
  }

  /**
   * Opens a view by its address.
   * @param {string} view such as topics/orders
   */
  async visit(view) {
    await this.page.goto(`${this.url}#/${view}`);
    await this.loaded();
  }

  /**
   * Opens a view of a secured node, as a user.
   * @param {string} view
   * @param {string} key
   * @param {string} secret
   */
  async visitAs(view, key, secret) {
    await this.page.goto(`${this.url}#/${view}`);
    await this.page.getByLabel('Access key').fill(key);
    await this.page.getByLabel('Secret').fill(secret);
    await this.press('Sign in');
    await this.loaded();
  }

  /** Waits until the page shows what was last asked of it. */
  async loaded() {
    // Let the page handle the address change event first.
    await this.page.evaluate(() => new Promise((resolve) => setTimeout(resolve)));
    await this.page.locator('main[aria-busy=false]').waitFor();
  }

  /**
   * Clicks a link, and waits for its view.
   * @param {string} name
   * @param {Locator} within
   */
  async follow(name, within = this.main) {
    const link = within.getByRole('link', { name, exact: true }), address = await link.getAttribute('href');
    await link.click();
    await this.page.waitForURL((url) => url.hash === address);
    await this.loaded();
  }

  /**
   * @param {string} name
   * @param {Locator} within
   */
  press(name, within = this.main) {
    return within.getByRole('button', { name, exact: true }).click();
  }

  async refresh() {
    await this.press('Refresh');
    await this.loaded();
  }

  /**
   * Types in a field, and sends its form.
   * @param {string} label
   * @param {string} text
   */
  async enter(label, text) {
    const field = this.page.getByLabel(label, { exact: true });
    await field.fill(text);
    await field.press('Enter');
    await this.loaded();
  }

  /**
   * Confirms the open dialog, and waits for the action's report and the refreshed view.
   * @param {string} verb
   * @param {string | RegExp} report
   */
  async agree(verb, report) {
    await this.press(verb, this.dialog);
    await this.shows(report, this.page.locator('#toast'));
    await this.dialog.waitFor({ state: 'hidden' });
    await this.loaded();
  }

  /** @param {string} title */
  card(title) {
    return this.page.getByRole('region', { name: title, exact: true });
  }

  /** @param {string} text */
  row(text) {
    return this.main.locator('tbody tr').filter({ has: this.page.getByText(text, { exact: true }) });
  }

  /**
   * Returns the text in some columns, row by row, of the view's first table that has them and of any like it.
   * @param {string[]} headings
   */
  columns(...headings) {
    return this.main.evaluate((main, wanted) => {
      const tables = [...main.querySelectorAll('table')].map((table) => ({ table, all: [...table.querySelectorAll('th')].map((heading) => heading.textContent) }));
      const first = tables.find(({ all }) => wanted.every((heading) => all.includes(heading))) ?? tables[0];
      return tables.filter(({ all }) => String(all) === String(first.all)).flatMap(({ table, all }) =>
        [...table.querySelectorAll('tbody tr')].map((row) => wanted.map((heading) => row.children[all.indexOf(heading)].textContent)));
    }, headings);
  }

  /** @param {string} heading */
  async column(heading) {
    return (await this.columns(heading)).flat();
  }

  /**
   * Returns the text of a named figure or fact.
   * @param {string} name
   */
  value(name) {
    return this.main.locator(`dt:text-is("${name}") + dd`).textContent();
  }

  /**
   * Waits for a text.
   * @param {string | RegExp} text
   * @param {Locator} within
   */
  async shows(text, within = this.main) {
    await within.filter({ hasText: text }).waitFor();
  }

  /**
   * Waits, without reloading, until read gives the expected value.
   * @param {() => Promise<unknown>} read
   * @param {unknown} expected
   */
  async settles(read, expected) {
    let seen;
    await until('the page', async () => isDeepStrictEqual(seen = await read(), expected)).catch(() => {});
    assert.deepEqual(seen, expected);
  }

  /** Leaves the console, and fails if it has misbehaved. */
  async clear() {
    await this.page.goto('about:blank');
    this.calls = [];
    assert.deepEqual(this.faults.splice(0), []);
  }

  async close() {
    await this.clear().finally(() => this.page.context().close());
  }
}

module.exports = { Tab, launch };
