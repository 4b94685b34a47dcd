const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { bodies, heard, sorted } = require('../lib/fixture');

module.exports = (scenario) => {
  /** Waits until no transaction of the topic is undecided, and its consumers have finished. */
  const decided = async (f) => {
    if (f.site.isFerry) await until('every decision', async () => (await f.ferry('txn', 'list', '--topic', f.name)).length === 0, 1000);
    await f.drained();
  };

  scenario('a transaction is delivered if it commits, and not if it rolls back', async (f) => {
    const producer = await f.open('producer', { transactional: true, handler: () => 'unknown' });
    const consumer = await f.open('push');
    await producer.send('rolled back', { decision: 'rollback' });
    const { id } = await producer.send('committed', { decision: 'commit', tag: 'paid', properties: { region: 'eu' } });
    await consumer.called(1);
    await decided(f);
    assert.deepEqual(consumer.seen.map((m) => [m.id, m.topic, m.body, m.tag, m.properties.region]), [[id, f.name, 'committed', 'paid', 'eu']]);
  });

  scenario('an undecided transaction is checked back until the producer knows', async (f) => {
    const answers = { commits: ['commit'], 'rolls back': ['rollback'], hesitates: ['unknown', 'commit'] };
    const handler = ({ body }) => (answers[body].length > 1 ? answers[body].shift() : answers[body][0]);
    const [producer, consumer] = [await f.open('producer', { transactional: true, handler }), await f.open('push')];
    const ids = {};
    for (const body of Object.keys(answers)) ids[body] = (await producer.send(body, { decision: 'unknown' })).id;
    await heard([producer], Object.keys(answers));
    await consumer.called(2);
    await decided(f);

    assert.deepEqual(sorted(consumer.seen), ['commits', 'hesitates']);
    for (const { transactionId, body, topic } of producer.seen) assert.deepEqual([transactionId, topic], [ids[body], f.name]);
    const [, second] = producer.seen.filter(({ body }) => body === 'hesitates');
    assert.ok(consumer.seen.find(({ body }) => body === 'hesitates').at >= second.at);
  });

  scenario('another producer of the group decides for one that has gone', async (f) => {
    const sender = await f.open('producer', { transactional: true, handler: () => 'unknown' });
    await sender.send('orphan', { decision: 'unknown' });
    await f.close(sender);
    const heir = await f.open('producer', { transactional: true, handler: () => 'commit' });
    // A producer announces itself only to the brokers that it has a route to.
    await heir.send('its own', { decision: 'commit' });
    const consumer = await f.open('push');
    await heard([consumer], ['orphan', 'its own']);
    assert.ok(bodies(heir.seen).includes('orphan'));
  });
};
