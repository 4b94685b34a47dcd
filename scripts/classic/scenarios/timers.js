const assert = require('node:assert/strict');

const { bodies, heard, settled, sorted } = require('../lib/fixture');

module.exports = (scenario, client, site) => {
  /** RocketMQ's timers have a precision of a second, and round down. */
  const earlyBy = site.isFerry ? 0 : 1000;

  /** Checks that each message came once, no earlier than it is due. */
  const check = async (f, consumer, dues, tolerance) => {
    await heard([consumer], Object.keys(dues));
    await f.drained();
    assert.deepEqual(sorted(consumer.seen), Object.keys(dues).sort());
    for (const { body, at, topic } of consumer.seen.filter((message) => message.body in dues)) {
      assert.equal(topic, f.name);
      assert.ok(at >= dues[body] - tolerance, `${body} came ${dues[body] - at} ms early`);
    }
  };

  scenario('a delay level holds a message back', async (f) => {
    const [producer, consumer] = [await f.open('producer'), await f.open('push')];
    await settled(producer, [consumer]);
    const dues = {};
    for (const [delayLevel, delay] of [[1, 1000], [2, 5000], [3, 10_000]]) {
      dues[`level ${delayLevel}`] = Date.now() + delay;
      await producer.send(`level ${delayLevel}`, { delayLevel });
    }
    await check(f, consumer, dues, 0);
  });

  if (site.isFerry) {
    scenario('a property replaces the timers of a key, and no consumer sees it', async (f) => {
      const [producer, consumer] = [await f.open('producer'), await f.open('push')];
      await settled(producer, [consumer]);
      const replacing = { keys: ['doc-7'], properties: { __FERRY_REPLACE: 'true' } };
      await producer.send('other', { keys: ['doc-8'], delayLevel: 18 });
      await producer.send('first', { ...replacing, delayLevel: 18 });
      await producer.send('last', { ...replacing, delayLevel: 1 });
      await heard([consumer], ['last']);
      assert.equal(consumer.seen.find(({ body }) => body === 'last').properties.__FERRY_REPLACE, undefined);
      assert.deepEqual((await f.ferry('timer', 'list', f.name)).map(({ keys }) => keys), [['doc-8']]);
    });
  }

  if (!client.v5) return;

  scenario('a timer holds a message back, given in seconds, in milliseconds or as a time', async (f) => {
    const [producer, consumer] = [await f.open('producer'), await f.open('push')];
    await settled(producer, [consumer]);
    const now = Date.now();
    const dues = { seconds: now + 4000, milliseconds: now + 5500, time: now + 7250 };
    await producer.send('seconds', { delaySeconds: 4 });
    await producer.send('milliseconds', { delayMs: 5500 });
    await producer.send('time', { due: dues.time });
    await check(f, consumer, dues, earlyBy);
  });

  scenario('a recalled timer never fires', async (f) => {
    const [producer, consumer] = [await f.open('producer'), await f.open('push')];
    await settled(producer, [consumer]);
    const { id, handle } = await producer.send('recalled', { delaySeconds: 15 });
    assert.equal(await producer.recall(handle), id);
    const kept = await producer.send('kept', { delaySeconds: 17 });
    await heard([consumer], ['kept']);
    await f.drained();
    assert.deepEqual(bodies(consumer.seen), ['kept']);
    await assert.rejects(producer.recall(kept.handle), /MQBrokerException/);
  });
};
