const assert = require('node:assert/strict');

const { sleep } = require('../../clients/lib/wait');
const { heard, numbered, sendAll, settled, sorted } = require('../lib/fixture');

module.exports = (scenario, client, site) => {
  const [OLD, RECENT] = [numbered('old', 16), numbered('recent', 16)];

  /** Starts a new group on a topic that has messages from before and after a whole second, and returns what it gets. */
  const readBy = async (f, options) => {
    const producer = await f.open('producer');
    await sendAll(producer, OLD);
    const second = Math.ceil(Date.now() / 1000) * 1000 + 1000;
    await sleep(second + 100 - Date.now());
    await sendAll(producer, RECENT);
    const consumer = await f.open('push', { ...options, timestamp: new Date(second).toISOString().replace(/\D/g, '').slice(0, 14) });
    await settled(producer, [consumer]);
    await producer.send('the end', { delayLevel: 2 });
    await heard([consumer], ['the end']);
    if (!options.broadcast) await f.drained();
    return sorted(consumer.seen).filter((body) => body !== 'the end');
  };

  scenario('a new group starts at the first offset', async (f) => {
    assert.deepEqual(await readBy(f, { from: 'first' }), [...OLD, ...RECENT]);
  });

  scenario('a new group that asks for the last offset gets all of a topic that has dropped nothing', async (f) => {
    assert.deepEqual(await readBy(f, { from: 'last' }), [...OLD, ...RECENT]);
  });

  scenario('a new group starts at a timestamp', async (f) => {
    // RocketMQ starts any new group at the beginning of a queue whose first message is still in memory.
    assert.deepEqual(await readBy(f, { from: 'timestamp' }), site.isFerry ? RECENT : [...OLD, ...RECENT]);
  });

  scenario('a new broadcasting consumer starts at the last offset', async (f) => {
    assert.deepEqual(await readBy(f, { from: 'last', broadcast: true, instance: f.name }), []);
  });

  scenario('a new broadcasting consumer starts at a timestamp', async (f) => {
    assert.deepEqual(await readBy(f, { from: 'timestamp', broadcast: true, instance: f.name }), RECENT);
  });
};
