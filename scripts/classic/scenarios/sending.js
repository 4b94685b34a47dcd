const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { JAVA4, GO } = require('../lib/clients');
const { bodies, heard, numbered, sendAll, sorted } = require('../lib/fixture');

const WHOLE = { tag: 'paid', keys: ['order-42', 'customer-7'], properties: { region: 'eu', note: 'größe = 大' }, flag: 7 };

module.exports = (scenario, client) => {
  scenario('a sync send arrives whole, where its receipt says', async (f) => {
    const producer = await f.open('producer');
    const before = Date.now();
    const receipt = await producer.send('größe 大 🚢', WHOLE);
    const after = Date.now();
    assert.match(receipt.offsetId, /^[0-9A-F]{32}$/);

    const [message] = await (await f.open('push')).called(1);
    const { id, topic, body, tag, keys, flag, reconsumes, queue, offset, properties: { region, note } } = message;
    assert.deepEqual(
      { id, topic, body, tag, keys, flag, reconsumes, queue, offset, properties: { region, note } },
      { ...WHOLE, id: receipt.id, topic: f.name, body: 'größe 大 🚢', reconsumes: 0, queue: receipt.queue, offset: receipt.offset },
    );
    assert.ok(before <= message.bornAt && message.bornAt <= after, `born at ${message.bornAt}, sent from ${before} to ${after}`);
    assert.ok(Math.abs(message.storedAt - after) < 30_000, `stored at ${message.storedAt}, sent by ${after}`);
    await f.drained();
  });

  scenario('async, oneway and batch sends each arrive once', async (f) => {
    const [producer, consumer] = [await f.open('producer'), await f.open('push')];
    const [async, oneway, batch] = ['async', 'oneway', 'batch'].map((prefix) => numbered(prefix, 20));
    const receipt = await producer.send('', { batch, tag: 'bulk', properties: { region: 'eu' } });
    const receipts = await Promise.all(async.map((body) => producer.send(body, { mode: 'async' })));
    await sendAll(producer, oneway, { mode: 'oneway' });

    await heard([consumer], [...async, ...oneway, ...batch]);
    await f.drained();
    assert.deepEqual(sorted(consumer.seen), [...async, ...batch, ...oneway]);
    const find = (body) => consumer.seen.find((message) => message.body === body);
    assert.deepEqual(async.map((body) => find(body).id), receipts.map(({ id }) => id));
    assert.deepEqual(
      batch.map(find).map(({ queue, offset, tag, properties }) => [queue, offset, tag, properties.region]),
      batch.map((_, index) => [receipt.queue, receipt.offset + index, 'bulk', 'eu']),
    );
    assert.equal(new Set(consumer.seen.map(({ id }) => id)).size, 60);
  });

  scenario('a selector keeps each key in one queue, and an orderly consumer reads it in order', async (f) => {
    const [producer, consumer] = [await f.open('producer', { sharded: true }), await f.open('push', { orderly: true })];
    const keys = ['ann', 'bob', 'cyd', 'dee'];
    const sendKey = (/** @type {string} */ shard) => sendAll(producer, numbered(shard, 25), { shard });
    // The first goes alone, since Go's client can fail first sends that run at once.
    const receipts = [await sendKey(keys[0]), ...await Promise.all(keys.slice(1).map(sendKey))];
    await consumer.called(100);
    await f.drained();
    for (const [index, key] of keys.entries()) {
      assert.equal(new Set(receipts[index].map(({ queue }) => queue)).size, 1);
      assert.deepEqual(bodies(consumer.seen).filter((body) => body.startsWith(key)), numbered(key, 25));
    }
  });

  scenario('a large body is compressed by each codec, and any client reads it', async (f) => {
    const large = (codec) => `${codec} ${'all work and no play '.repeat(5000)}`;
    const consumers = [await f.open('push')];
    // Go has only zlib, and drops what it cannot inflate. RocketMQ passes a body on as it came.
    const other = client === GO ? JAVA4 : GO;
    if (other.tls || (f.site.isFerry && !f.site.cluster.secured)) {
      consumers.push(await f.open('push', { group: `${f.name}-other` }, f.drivers.of(other)));
    }
    for (const codec of client.codecs) await (await f.open('producer', { codec })).send(large(codec));
    for (const consumer of consumers) {
      assert.ok(sorted(await consumer.called(client.codecs.length)).join() === client.codecs.map(large).sort().join(), 'a body differs');
    }
  });

  if (client.reusesMessages) {
    scenario('one Message object is stored each time that it is sent, changed or not', async (f) => {
      const [producer, consumer] = [await f.open('producer'), await f.open('push')];
      const { id } = await producer.send('first');
      const receipts = await sendAll(producer, ['second', 'second', 'first'], { again: true });
      assert.deepEqual(receipts.map((receipt) => receipt.id), [id, id, id]);
      await consumer.called(4);
      await f.drained();
      assert.deepEqual(sorted(consumer.seen), ['first', 'first', 'second', 'second']);
    });
  }

  scenario('a request gets its own reply', async (f) => {
    const replier = await f.open('push', { replies: true, handler: ({ body }) => `re: ${body}` });
    const producer = await f.open('producer');
    const questions = numbered('question', 5);
    // RocketMQ drops the replies to a producer until its first heartbeat.
    if (!f.site.isFerry) await until('a reply', () => producer.send('probe 0', { mode: 'request' }).catch(() => {}));
    const answers = [await producer.send(questions[0], { mode: 'request' })];
    answers.push(...await Promise.all(questions.slice(1).map((body) => producer.send(body, { mode: 'request' }))));
    assert.deepEqual(answers.map(({ reply }) => reply), questions.map((body) => `re: ${body}`));
    assert.deepEqual(sorted(replier.seen), questions);
  });
};
