// The classic protocol and gRPC see the same messages and the same groups.
const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { bodies, heard, numbered, sendAll, settled, sorted } = require('../lib/fixture');

const MORE = { tag: 'paid', keys: ['order-42', 'customer-7'], properties: { region: 'eu', note: 'größe = 大' } };
const whole = ({ id, body, tag, keys, properties: { region, note } }) => ({ id, body, tag, keys, properties: { region, note } });
/** Large enough to be compressed. */
const LARGE = `größe ${'all work and no play '.repeat(500)}`;

module.exports = (scenario, client, site) => {
  scenario('a message of either protocol is read whole by the other', async (f) => {
    const sent = [];
    for (const producer of [await f.open('producer'), await f.grpc('producer')]) {
      for (const body of ['small', LARGE]) sent.push({ id: (await producer.send(body, MORE)).id, body, ...MORE });
    }
    const inOrder = (messages) => sent.map(({ id }) => whole(messages.find((message) => message.id === id)));
    assert.deepEqual(inOrder(await (await f.open('push')).called(4)), sent);
    if (!site.isFerry) return;
    assert.deepEqual(inOrder(await (await f.grpc('simple', { group: `${f.name}-grpc` })).take(4)), sent);
    const printed = await f.ferry('receive', f.name, '--group', `${f.name}-cli`, '--count', '4');
    assert.deepEqual(inOrder(printed.map((message) => ({ ...message, id: message.message_id }))), sent);
  });

  // In RocketMQ the two protocols keep their own retries, and their consumers each read every queue.
  if (!site.isFerry) return;

  scenario('a group moves from one protocol to the other and back, with one progress', async (f) => {
    const producer = await f.open('producer');
    const [first, second, third] = ['first', 'second', 'third'].map((prefix) => numbered(prefix, 20));
    await sendAll(producer, first);
    const before = await f.open('push');
    await heard([before], first);
    await f.drained();
    await f.close(before);

    await sendAll(producer, second);
    const modern = await f.grpc('simple');
    const taken = await modern.take(20);
    assert.deepEqual(sorted(taken), second);
    await Promise.all(taken.map((message) => modern.ack(message)));
    await f.close(modern);

    await sendAll(producer, third);
    const after = await f.open('push');
    await heard([after], third);
    await f.drained();
    assert.deepEqual(sorted(after.seen), third);
  });

  scenario('consumers of both protocols in one group get each message once', async (f) => {
    const producer = await f.open('producer');
    const consumers = [await f.open('push'), await f.grpc('push')];
    await settled(producer, consumers);
    await sendAll(producer, numbered('order', 100));
    await heard(consumers, numbered('order', 100));
    await f.drained();
    assert.deepEqual(sorted(consumers.flatMap(({ seen }) => seen)), numbered('order', 100));
  });

  scenario('both protocols count the same attempts, and a redriven dead letter comes back', async (f) => {
    const { id } = await (await f.open('producer')).send('poison');
    const modern = await f.grpc('simple');
    const [{ attempt }] = await modern.take(1, 1000);
    assert.equal(attempt, 1);
    await f.close(modern);

    let answer = 'failure';
    const consumer = await f.open('push', { maxReconsumes: 2, retryLevel: 1, handler: () => answer });
    const letter = await until('a dead letter', async () => (await f.ferry('dlq', 'list', f.name))[0], 1000);
    assert.deepEqual([letter.message_id, letter.attempts], [id, 3]);
    assert.deepEqual(consumer.seen.map(({ reconsumes }) => reconsumes), [1, 2]);

    answer = 'success';
    await f.ferry('dlq', 'redrive', f.name);
    const [, , redriven] = await consumer.called(3);
    assert.deepEqual([redriven.id, redriven.topic, redriven.body, redriven.reconsumes], [id, f.name, 'poison', 0]);
    await f.drained();
  });

  scenario('a gRPC consumer gets what a classic one failed, as the next attempt', async (f) => {
    await (await f.open('producer')).send('flaky');
    const classic = await f.open('push', { retryLevel: 3, handler: () => 'failure' });
    const [{ id }] = await classic.called(1);
    await until('the failure', async () => (await f.ferry('message', 'get', id, '--topic', f.name))[0].groups[0].state === 'backoff', 500);
    await f.close(classic);
    const [message] = await (await f.grpc('simple')).take(1);
    assert.deepEqual([message.id, message.attempt], [id, classic.seen.length + 1]);
  });

  scenario('an orderly consumer reads the message groups of a gRPC producer in order', async (f) => {
    const [producer, consumer] = [await f.grpc('producer'), await f.open('push', { orderly: true })];
    const keys = ['ann', 'bob', 'cyd'];
    await Promise.all(keys.map((messageGroup) => sendAll(producer, numbered(messageGroup, 15), { messageGroup })));
    await consumer.called(45);
    for (const key of keys) assert.deepEqual(bodies(consumer.seen).filter((body) => body.startsWith(key)), numbered(key, 15));
  });
};
