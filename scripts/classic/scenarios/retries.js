const assert = require('node:assert/strict');

const { GO } = require('../lib/clients');
const { heard, sendAll } = require('../lib/fixture');

const MORE = { tag: 'paid', keys: ['order-42'], properties: { region: 'eu' } };
const counted = (messages) => messages.map(({ body, reconsumes }) => `${body}#${reconsumes}`);
const whole = ({ id, body, tag, keys, properties: { region } }) => ({ id, body, tag, keys, properties: { region } });

module.exports = (scenario, client) => {
  /** Checks that the group has this one dead letter, for a classic consumer and for the command line. */
  const checkDeadLetter = async (f, undertaker, id) => {
    await undertaker.called(1);
    await f.drained();
    assert.deepEqual(undertaker.seen.map(whole), [{ id, body: 'poison', ...MORE }]);
    if (!f.site.isFerry) return;
    const letters = await f.ferry('dlq', 'list', f.name);
    assert.deepEqual(letters.map((letter) => [letter.message_id, letter.origin_topic]), [[id, f.name]]);
  };

  scenario('a failed message comes again after 10 s, and holds up no other', async (f) => {
    const producer = await f.open('producer', { sharded: true });
    const consumer = await f.open('push', { handler: ({ body, reconsumes }) => (body === 'flaky' && reconsumes === 0 ? 'failure' : 'success') });
    await sendAll(producer, ['flaky', 'next'], { shard: 'one queue' });
    const [first, second, retry] = await consumer.called(3);
    await f.drained();
    assert.deepEqual([counted([first, second]).sort(), counted(consumer.seen.slice(2))], [['flaky#0', 'next#0'], ['flaky#1']]);
    const failedAt = [first, second].find(({ body }) => body === 'flaky').at;
    assert.ok(retry.at - failedAt >= 10_000, `it came again after ${retry.at - failedAt} ms`);
  });

  scenario('a message that keeps failing is counted, and then is a dead letter', async (f) => {
    const [producer, undertaker] = [await f.open('producer'), await f.deadLetters()];
    const consumer = await f.open('push', { maxReconsumes: 2, retryLevel: 1, handler: () => 'failure' });
    const { id } = await producer.send('poison', MORE);
    await checkDeadLetter(f, undertaker, id);
    assert.deepEqual(counted(consumer.seen), ['poison#0', 'poison#1', 'poison#2']);
    for (const message of consumer.seen) assert.deepEqual([message.topic, whole(message)], [f.name, { id, body: 'poison', ...MORE }]);
  });

  scenario('a negative delay level makes a dead letter at once', async (f) => {
    const [producer, undertaker] = [await f.open('producer'), await f.deadLetters()];
    const consumer = await f.open('push', { retryLevel: -1, handler: () => 'failure' });
    await checkDeadLetter(f, undertaker, (await producer.send('poison', MORE)).id);
    assert.deepEqual(counted(consumer.seen), ['poison#0']);
  });

  scenario('an orderly consumer retries in place, and goes on once the message is a dead letter', async (f) => {
    const [producer, undertaker] = [await f.open('producer', { sharded: true }), await f.deadLetters()];
    const consumer = await f.open('push', { orderly: true, maxReconsumes: 2, handler: ({ body }) => (body === 'poison' ? 'failure' : 'success') });
    const { id } = await producer.send('poison', { ...MORE, shard: 'one queue' });
    await producer.send('next', { shard: 'one queue' });
    await heard([consumer], ['next']);
    await checkDeadLetter(f, undertaker, id);
    // Go tries once more than it is told to.
    assert.deepEqual(counted(consumer.seen), ['poison#0', 'poison#1', 'poison#2', ...client === GO ? ['poison#3'] : [], 'next#0']);
  });

  if (!client.v5) return;

  scenario('a POP consumer acks, and gets a failed message again', async (f) => {
    await f.site.allowPop(f.name);
    const producer = await f.open('producer');
    const handler = ({ body, reconsumes }) => (body === 'flaky' && reconsumes === 0 ? 'failure' : 'success');
    const consumer = await f.open('push', { pop: true, handler });
    const { id } = await producer.send('flaky', MORE);
    await sendAll(producer, ['a', 'b', 'c']);
    await consumer.called(5);
    await f.drained();
    assert.deepEqual(counted(consumer.seen).sort(), ['a#0', 'b#0', 'c#0', 'flaky#0', 'flaky#1']);
    assert.deepEqual([consumer.seen[4].topic, whole(consumer.seen[4])], [f.name, { id, body: 'flaky', ...MORE }]);
    for (const { properties } of consumer.seen) assert.ok(properties.POP_CK, 'it was pulled, not popped');
  });
};
