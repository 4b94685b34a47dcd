// The overview, sorted lists, and the charts' history.
const assert = require('node:assert/strict');

const { inParallel } = require('../../clients/lib/wait');
const { HOUR, times } = require('../lib/admin');
const { fixture } = require('../lib/fixture');

const { test, cluster } = fixture({ secured: true });

/** Signs in on the first visit of a tab. */
async function open(tab, view, name, ...grants) {
  await tab.visitAs(view, name, await cluster.nodes[0].admin.addUser(name, ...grants));
}

const ROOT = { right: 'RIGHT_ADMIN', topics: '*' };

const legend = (chart) => chart.locator('.legend li').allTextContents();

test('the first page says that all is well, and then what needs attention', async (tab, admin) => {
  await open(tab, '', 'first', ROOT);
  await tab.shows('All is well.');

  await admin.deadLetter('refunds', 'billing', [{}, {}]);
  await admin.send('reminders', [{ delayMs: HOUR }]);
  await admin.call('PauseTimers', { topic: 'reminders', paused: true });
  await admin.call('CreateGroup', { name: 'shipping', topics: ['orders'] });
  await admin.send('orders', times(40, () => ({})));
  await tab.refresh();
  await tab.shows(/shipping has a growing backlog: it rose by 40.*billing has 2 dead letters.*reminders has its timers paused, with 1 pending/, tab.card('Needs attention'));
  assert.equal(await tab.main.getByText('All is well').count(), 0);
  assert.deepEqual([await tab.value('Nodes up'), await tab.value('Backlog'), await tab.value('Dead letters')], ['1 of 1', '40', '2']);
  await tab.shows(/shipping\s*40\s*\+40/, tab.card('Furthest behind'));
  await tab.shows(/shipping\s*orders\s*40/, tab.card('Holding disk'));
  await tab.follow('See the dead letters');
  assert.equal(await tab.page.locator('h1').textContent(), 'billing');
}, {});

test('among 300 groups, each order brings one to the top', async (tab, admin) => {
  await inParallel(300, 32, (i) => admin.call('CreateGroup', { name: `svc-${i}` }));
  await admin.send('old', times(500, () => ({})));
  await admin.take('old', 'svc-77');
  await admin.call('UpdateGroup', { name: 'svc-263', topics: ['busy'] });
  await admin.send('ancient', times(900, () => ({})));
  await admin.take('ancient', 'svc-9');
  await open(tab, 'groups?match=svc', 'sorter', ROOT);
  await admin.send('busy', times(200, () => ({})));

  for (const [heading, first] of [['Last minute', 'svc-263'], ['Backlog', 'svc-9'], ['Oldest', 'svc-77'], ['Name', 'svc-0']]) {
    await tab.follow(heading);
    assert.equal((await tab.column('Name'))[0], first);
  }
  assert.deepEqual([await tab.value('Groups'), await tab.value('Backlog')], ['300', '1,600']);

  // A group that climbs past the first page is still listed once.
  await tab.follow('Backlog');
  const seen = await tab.column('Name');
  await admin.call('UpdateGroup', { name: 'svc-99', topics: ['ancient'] });
  await admin.call('ResetGroup', { group: 'svc-9', topic: 'ancient' });
  for (let page = 1; page < 6; page++) {
    await tab.follow('Next');
    seen.push(...await tab.column('Name'));
  }
  assert.deepEqual([seen.length, new Set(seen).size], [300, 300]);
}, {});

test('a part of a name finds a group or a topic, in either case and with spaces around it', async (tab, admin) => {
  for (const name of ['job-263', 'job-7']) await admin.call('CreateGroup', { name, topics: [name] });
  await open(tab, 'groups', 'finder', ROOT);
  const box = tab.main.getByRole('searchbox');
  const filter = async (text) => {
    await box.fill(text);
    await box.press('Enter');
    await tab.loaded();
  };
  for (const view of ['groups', 'topics']) {
    await tab.visit(view);
    for (const typed of ['job-263', 'b-263', 'job-263 ', ' OB-263 ']) {
      await filter(typed);
      assert.doesNotMatch(await tab.main.innerText(), /Nothing matches/, `for “${typed}”`);
      assert.deepEqual(await tab.column('Name'), ['job-263']);
    }
    await filter('no such');
    await tab.shows('Nothing matches');
    assert.equal(await box.inputValue(), 'no such');
  }
  await tab.visit('groups?sort=colour&match=JOB-263');
  assert.deepEqual(await tab.column('Name'), ['job-263']);
}, {});

test('only a topic that has messages is offered for browsing', async (tab, admin) => {
  await admin.call('CreateTopic', { name: 'shelf-bare' });
  await admin.send('shelf-full', [{}]);
  await open(tab, 'messages?match=shelf', 'browser', ROOT);
  assert.deepEqual(await tab.column('Topic'), ['shelf-full']);
}, {});

test('a group that first polls an old topic shows no rate in, and its chart is there when the page opens', async (tab, admin) => {
  await admin.send('archive', times(2000, () => ({})));
  await admin.call('CreateGroup', { name: 'late' });
  await open(tab, 'groups/late', 'watcher', ROOT);
  await admin.consume('archive', 'late', 100);
  await tab.settles(async () => /^Out [1-9]/.test((await legend(tab.card('Messages a second')))[1]), true);
  assert.equal((await legend(tab.card('Messages a second')))[0], 'In 0');

  await tab.page.reload();
  await tab.shows(/Out [1-9]/, tab.card('Messages a second'));
  await tab.shows('Backlog 1,900', tab.card('Backlog'));
  await admin.take('archive', 'late', 3);
  await tab.settles(() => legend(tab.card('Backlog')), ['Backlog 1,900', 'In flight 3']);
}, {});

test('a gap in the history is drawn as one', async (tab) => {
  const start = new Date(Date.now() - HOUR).toISOString(), values = times(360, (i) => (i >= 100 && i < 130 ? null : 5));
  await tab.page.route('**/v1/history?*', (route) => route.fulfill({ json: { start, step_ms: 10_000, backlog: values, in_rate: values, out_rate: values } }));
  await open(tab, 'overview', 'gaps', ROOT);
  const chart = tab.card('Backlog');
  await tab.shows('1h ago', chart);
  assert.deepEqual([await chart.locator('.line').count(), await chart.locator('.gap').count()], [2, 30]);
}, {});

test('totals, orders and charts cover only what the user\'s grants show', async (tab, admin) => {
  await admin.call('CreateGroup', { name: 'team-small', topics: ['team-a', 'theirs'] });
  await admin.call('CreateGroup', { name: 'team-large', topics: ['team-b'] });
  await admin.call('CreateGroup', { name: 'stranger', topics: ['team-a'] });
  await open(tab, '', 'member', { right: 'RIGHT_CONSUME', topics: 'team-*', groups: 'team-*' });
  for (const [topic, count] of [['team-a', 2], ['team-b', 5], ['theirs', 700]]) await admin.send(topic, times(count, () => ({})));

  await tab.refresh();
  await tab.shows('All is well. As far as your grants show');
  assert.equal(await tab.value('Backlog'), '7');
  assert.deepEqual(await legend(tab.card('Backlog')), ['Backlog 7']);
  assert.doesNotMatch(await tab.main.innerText(), /stranger|theirs|billing|shipping/);
  await tab.visit('groups?sort=backlog');
  assert.deepEqual(await tab.columns('Name', 'Backlog', 'Last minute'), [['team-large', '5', '+5'], ['team-small partly hidden', '2', '+2']]);
  await tab.visit('topics?sort=size');
  assert.deepEqual([await tab.column('Name'), await tab.value('Messages')], [['team-b', 'team-a'], '7']);
  await tab.visit('groups/team-small');
  assert.deepEqual(await legend(tab.card('Backlog')), ['Backlog 2', 'In flight 0']);
}, {});
