// What an application does with messages, through a follower of three nodes.
const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const { after, before, describe, test } = require('node:test');

const { ConsumeResult } = require('rocketmq-client-nodejs');

const { Cluster } = require('../lib/cluster');
const { inParallel, until } = require('../lib/wait');

const HOUR = 3_600_000;
const LARGEST_BODY = 4 * 1024 * 1024;

/** Receives until it has count messages. */
async function take(consumer, count, invisible = HOUR) {
  const messages = [];
  await until(`${count} messages`, async () => messages.push(...await consumer.receive(count - messages.length, invisible)) === count);
  return messages;
}

const texts = (messages) => messages.map((message) => message.body.toString());

describe('messages', () => {
  const cluster = new Cluster();
  let address, producer;
  const send = (topic, text, more = {}) => producer.send({ topic, body: Buffer.from(text), ...more });

  before(async () => {
    await cluster.grow(3);
    address = (await cluster.follower()).address;
    producer = await cluster.producer(address, ['fields']);
  });
  after(() => cluster.stop());

  test('a message keeps its tag, keys, properties and binary body', async () => {
    const sent = {
      topic: 'fields',
      tag: 'paid',
      keys: ['order-42', '订单'],
      properties: new Map([['region', 'Zürich'], ['retries', '0']]),
      body: Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)),
    };
    const receipt = await producer.send(sent);
    const consumer = await cluster.consumer(address, 'fields', 'fields');
    const [message] = await take(consumer, 1);
    const { topic, tag, keys, properties, body } = message;
    assert.deepEqual({ topic, tag, keys, properties, body }, sent);
    assert.deepEqual([message.messageId, message.offset, message.deliveryAttempt], [receipt.messageId, receipt.offset, 1]);
    assert.ok(!message.corrupted);
    await consumer.ack(message);
    await consumer.ack(message);
    assert.equal((await cluster.describe('group', 'fields')).backlog, 0);
  });

  test('a body that nearly fills the frame arrives beside large properties, and one over 4 MiB is refused', async () => {
    const body = randomBytes(LARGEST_BODY - 17_000);
    const properties = new Map([['padding', 'p'.repeat(15_000)]]);
    await producer.send({ topic: 'large', body, properties });
    const [message] = await take(await cluster.consumer(address, 'large', 'large'), 1);
    assert.ok(body.equals(message.body) && !message.corrupted);
    assert.deepEqual(message.properties, properties);
    await assert.rejects(producer.send({ topic: 'large', body: Buffer.alloc(LARGEST_BODY + 1) }), /exceeds the threshold/);
  });

  test('a tag filter picks messages for its own group alone', async () => {
    for (const tag of ['red', 'green', undefined, 'blue']) await send('tags', tag ?? 'none', { tag });
    const picky = await cluster.consumer(address, 'picky', 'tags', { subscriptions: new Map([['tags', 'red || blue']]) });
    assert.deepEqual(texts(await take(picky, 2)), ['red', 'blue']);
    assert.deepEqual(await picky.receive(), []);
    assert.deepEqual(texts(await take(await cluster.consumer(address, 'easy', 'tags'), 4)), ['red', 'green', 'none', 'blue']);
  });

  test('a change of invisible time shortens a lease, or lengthens it', async () => {
    await send('lease', 'work');
    const consumer = await cluster.consumer(address, 'lease', 'lease');
    const [first] = await take(consumer, 1);
    assert.deepEqual(await consumer.receive(), []);
    await consumer.changeInvisibleDuration(first, 0);
    const [second] = await take(consumer, 1, 3000);
    assert.equal(second.deliveryAttempt, 2);
    const changed = Date.now();
    await consumer.changeInvisibleDuration(second, 4000);
    const [third] = await take(consumer, 1);
    assert.ok(Date.now() - changed >= 4000, `back after ${Date.now() - changed} ms`);
    await consumer.changeInvisibleDuration(third, 2 * HOUR);
    await consumer.ack(third);
    assert.equal((await cluster.describe('group', 'lease')).backlog, 0);
  });

  test('an unacked message returns, counted, and then becomes a dead letter', async () => {
    await cluster.ferry('group', 'create', 'strict', '--max-attempts', '3');
    const { messageId } = await send('poison', 'poison', { tag: 'bad' });
    const consumer = await cluster.consumer(address, 'strict', 'poison');
    for (const attempt of [1, 2, 3]) {
      const [message] = await take(consumer, 1, 200);
      assert.deepEqual([message.messageId, message.deliveryAttempt], [messageId, attempt]);
    }
    await until('the dead letter', async () => {
      assert.deepEqual(await consumer.receive(), []);
      return (await cluster.describe('group', 'strict')).dead_letters === 1;
    });
    const [dead] = await take(await cluster.consumer(address, 'undertaker', '%DLQ%strict'), 1);
    assert.deepEqual([dead.messageId, dead.tag, dead.body.toString()], [messageId, 'bad', 'poison']);
    assert.equal((await cluster.describe('group', 'strict')).backlog, 0);
  });

  test('a message group is delivered in order, and a stuck one holds up no other', async () => {
    const groups = ['stuck', 'a', 'b'];
    const sequence = Array.from({ length: 20 }, (_, i) => String(i));
    await send('fifo', 'head', { messageGroup: 'stuck' });
    const consumer = await cluster.consumer(address, 'fifo', 'fifo');
    const [head] = await take(consumer, 1);
    await inParallel(groups.length, groups.length, async (i) => {
      for (const text of sequence) await send('fifo', text, { messageGroup: groups[i] });
    });
    const seen = { stuck: [], a: [], b: [] };
    const work = async (count) => {
      for (let i = 0; i < count; i++) {
        const [message] = await take(consumer, 1);
        seen[message.messageGroup].push(message.body.toString());
        await consumer.ack(message);
      }
    };
    await work(2 * sequence.length);
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual(seen, { stuck: [], a: sequence, b: sequence });
    await consumer.ack(head);
    await work(sequence.length);
    assert.deepEqual(seen.stuck, sequence);
  });

  test('a push consumer\'s failure waits out the group\'s back-off', async () => {
    await cluster.ferry('group', 'create', 'pushed', '--backoff', '700ms');
    await send('pushed', 'work');
    const calls = [];
    await cluster.pushConsumer(address, 'pushed', 'pushed', {
      async consume({ deliveryAttempt }) {
        calls.push({ attempt: deliveryAttempt, at: Date.now() });
        return calls.length === 1 ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
      },
    });
    await until('the ack', async () => calls.length > 1 && (await cluster.describe('group', 'pushed')).backlog === 0);
    assert.deepEqual(calls.map(({ attempt }) => attempt), [1, 2]);
    assert.ok(calls[1].at - calls[0].at >= 700, `retried after ${calls[1].at - calls[0].at} ms`);
  });

  test('a client with many topics starts', async () => {
    const topics = Array.from({ length: 40 }, (_, i) => `many-${i}`);
    const wide = await cluster.producer(address, topics);
    assert.equal((await wide.send({ topic: topics.at(-1), body: Buffer.from('first') })).offset, 0);
  });

  test('a refusal reaches the application with its code', async () => {
    await assert.rejects(send('fields', ''), { code: 41302 });
    await assert.rejects(send('fields', 'late', { delay: 3651 * 24 * HOUR }), { code: 40012 });
    await assert.rejects(send('fields', 'tagged', { tag: 'a|b' }), { code: 40004 });
  });
});
