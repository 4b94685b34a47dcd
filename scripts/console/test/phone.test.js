// Every section at a phone's width, and long names at any width.
const assert = require('node:assert/strict');

const { HOUR } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test } = fixture();

const PHONE = { width: 375, height: 667 }, DESKTOP = { width: 1280, height: 800 };

const long = (kind, end) => `${kind}_of_the_european_checkout_service_in_production_region_${end}`;
const [topic, group] = [long('topic', 1), long('group', 1)];

const DIALOGS = { [`topics/${topic}`]: ['Send a message'], [`groups/${group}`]: ['Change settings', 'Reset'], [`dead-letters/${group}`]: ['Delete'] };

async function stock(admin) {
  for (const end of [1, 2]) {
    const [name, labels] = [long('topic', end), { keys: [long('key', end)], tag: long('tag', end) }];
    await admin.deadLetter(name, group, [{ id: long('letter', end), ...labels }]);
    await admin.send(name, [{ id: long('timer', end), delayMs: HOUR, ...labels }, labels, { liteTopic: long('l', end) }]);
    await admin.take(name, long('group', end), 1, { clientId: long('client', end) });
    await admin.call('Send', { topic: name, clientId: long('producer', end), messages: [{ id: long('half', end), body: Buffer.from('x'), transactional: true }] });
    await admin.call('CreateSchedule', { name: long('schedule', end), config: { topic: name, everyMs: HOUR, body: Buffer.from('x') } });
  }
}

/** Returns each text that is cut off, or that takes sideways scrolling to read. A body's excerpt is meant to be cut. */
const illegible = (tab) => tab.page.evaluate(() => {
  const faults = [], walker = document.createTreeWalker(document.querySelector('dialog[open]') ?? document.querySelector('main'), NodeFilter.SHOW_TEXT);
  if (document.documentElement.scrollWidth > innerWidth) faults.push('the page scrolls sideways');
  while (walker.nextNode()) {
    const text = walker.currentNode, range = document.createRange();
    if (text.parentElement.closest('.excerpt, option, textarea, svg')) continue;
    range.selectNode(text);
    const { width, left, right, height } = range.getBoundingClientRect();
    if (width === 0) continue;
    for (let frame = text.parentElement; frame; frame = frame.parentElement) {
      const edges = frame.getBoundingClientRect(), clips = getComputedStyle(frame).overflowX !== 'visible' || frame === document.documentElement;
      if (clips && (right > edges.right + 1 || left < edges.left - 1)) faults.push(`cut: ${text.data}`);
    }
    if (text.length > 20 && width < 60 && height > 100) faults.push(`a few letters to a line: ${text.data}`);
  }
  return [...new Set(faults)];
});

test('no view cuts a name or scrolls sideways, on a phone or a desktop', async (tab, admin) => {
  await stock(admin);
  await tab.visit('nodes');
  const sections = await tab.page.locator('aside nav a').evaluateAll((links) => links.map(({ hash }) => hash.slice(2)));
  assert.ok(sections.includes('dead-letters'), `${sections}`);
  const faults = [];
  async function inspect(what) {
    for (const size of [DESKTOP, PHONE]) {
      await tab.page.setViewportSize(size);
      faults.push(...(await illegible(tab)).map((fault) => `${what} at ${size.width} px: ${fault}`));
    }
  }
  for (const view of [...sections, `topics/${topic}`, `messages/${topic}`, `groups/${group}`, `timers/${topic}`, `schedules/${long('schedule', 1)}`,
    `dead-letters/${group}`, `lite/${topic}`, `search?q=${long('letter', 1)}`, `search?q=${long('timer', 1)}`]) {
    await tab.visit(view);
    assert.doesNotMatch(await tab.main.textContent(), /could not be loaded/, view);
    await inspect(view);
    for (const name of DIALOGS[view] ?? []) {
      await tab.main.getByRole('button', { name, exact: true }).first().click();
      await tab.dialog.locator('[aria-disabled=false]').waitFor();
      await inspect(`${view}, ${name}`);
      await tab.page.keyboard.press('Escape');
    }
  }
  assert.deepEqual(faults, []);
}, {});
