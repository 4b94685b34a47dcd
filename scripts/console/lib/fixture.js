// What the tests of one file share: a cluster and a browser.
const { after, before, test } = require('node:test');

const { Tab, launch } = require('./browser');
const { Cluster } = require('./cluster');

/**
 * @param {{ size?: number } & ConstructorParameters<typeof Cluster>[0]} options with size 0, one node waits for a cluster
 */
function fixture({ size = 1, ...options } = {}) {
  const cluster = new Cluster(options);
  /** @type {import('playwright-core').Browser} */
  let browser;
  /** @type {Tab | undefined} */
  let shared;
  before(async () => {
    [browser] = await Promise.all([launch(), size > 0 ? cluster.grow(size) : cluster.add()]);
  });
  after(() => Promise.all([browser?.close(), cluster.stop()]));
  return {
    cluster,
    /**
     * Adds a test of the last node's console. That node does not lead if there are several.
     * @param {string} name
     * @param {(tab: Tab, admin: import('./admin').Admin) => Promise<void>} run
     * @param {import('playwright-core').BrowserContextOptions} [own] asks for a new window, which costs more than most tests do
     */
    test: (name, run, own) => test(name, async () => {
      const { url } = cluster.nodes[cluster.nodes.length - 1];
      const tab = own ? await Tab.open(browser, url, own) : shared ??= await Tab.open(browser, url);
      tab.url = url;
      try {
        await run(tab, cluster.nodes[0].admin);
      } catch (error) {
        console.error(`The page said:\n${await tab.page.locator('body').innerText()}`);
        throw error;
      } finally {
        await (own ? tab.close() : tab.clear());
      }
    }),
  };
}

module.exports = { fixture };
