// The clients build an id from the MAC address, the process id, the second and a counter. Two clients that
// share the first two generate the same ids for different messages.
const assert = require('node:assert/strict');
const { spawnSync } = require('node:child_process');
const os = require('node:os');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { openThreadProducer } = require('../lib/thread-producer');

const EACH = 100;
const AS_PID_1 = ['--map-root-user', '--pid', '--fork', '--kill-child'];
const hasMAC = Object.values(os.networkInterfaces()).flat().some(({ mac }) => /[^0:]/.test(mac));

describe('colliding ids', () => {
  const cluster = new Cluster();
  let endpoints;

  before(async () => {
    await cluster.grow(2);
    endpoints = (await cluster.follower()).address;
  });
  after(() => cluster.verify().finally(() => cluster.stop()));

  async function expectAllStored(topic, producers) {
    const sent = [], collided = { alike: 0, different: 0, timers: 0 };
    const together = async (kind, bodies, more) => {
      const receipts = await Promise.all(producers.map((producer, i) => producer.send(bodies[i], more)));
      if (receipts[0].id === receipts[1].id) collided[kind]++;
      return receipts;
    };
    for (let i = 0; i < EACH; i++) {
      // With equal bodies, only the client id distinguishes the two.
      const [kind, bodies] = i % 2 ? ['alike', [`both-${i}`, `both-${i}`]] : ['different', [`one-${i}`, `other-${i}`]];
      await together(kind, bodies);
      sent.push(...bodies);
    }
    const handles = [];
    for (let i = 0; i < EACH / 10; i++) {
      handles.push(...(await together('timers', ['one', 'other'], { due: Date.now() + 3_600_000 })).map(({ handle }) => handle));
    }
    assert.ok(Object.values(collided).every(Boolean), `too few ids collided: ${JSON.stringify(collided)}`);

    assert.equal((await cluster.describe('topic', topic)).messages, sent.length);
    const stored = await cluster.ferry('receive', topic, '--group', topic, '--count', String(sent.length));
    assert.deepEqual(stored.map(({ body }) => body).sort(), sent.sort());
    assert.equal(new Set(handles).size, handles.length);
  }

  test('two worker threads of Node lose no message', async (t) => {
    const threads = [await openThreadProducer(endpoints, 'threads'), await openThreadProducer(endpoints, 'threads')];
    t.after(() => Promise.all(threads.map((thread) => thread.close())));
    await expectAllStored('threads', threads);
  });

  const possible = hasMAC && spawnSync('unshare', [...AS_PID_1, 'true']).status === 0;
  test('two JVMs that are each process 1 lose no message', { skip: !possible && 'it takes Linux, unshare and a MAC address' }, async (t) => {
    const java = LANGUAGES.find(({ name }) => name === 'java');
    const contained = { name: 'java', command: (program, home) => ['unshare', ...AS_PID_1, ...java.command(program, home)] };
    const drivers = [new Driver(contained, cluster.folder), new Driver(contained, cluster.folder)];
    t.after(() => Promise.all(drivers.map((driver) => driver.kill())));
    await expectAllStored('jvms', await Promise.all(drivers.map((driver) => driver.open({ kind: 'producer', endpoints, topic: 'jvms', timeout: 30_000 }))));
  });
});
