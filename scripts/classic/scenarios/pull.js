const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { GO } = require('../lib/clients');
const { bodies, numbered, poll, sendAll, sorted } = require('../lib/fixture');

const place = ({ topic, broker, queue, offset }) => ({ topic, broker, queue, offset });

module.exports = (scenario, client) => {
  scenario('a pull consumer gets again what it did not commit, and not what it did', async (f) => {
    const producer = await f.open('producer');
    await producer.send('filtered', { tag: 'draft' });
    await sendAll(producer, numbered('first', 20), { tag: 'paid' });
    const options = { from: 'first', tags: 'paid' };
    for (const commits of [false, true]) {
      const consumer = await f.open('pull', options);
      assert.deepEqual(sorted(await poll(consumer, 20)), numbered('first', 20));
      if (commits) await consumer.call('commit', { topic: f.name }).then(() => f.drained());
      await f.close(consumer);
    }
    await sendAll(producer, numbered('second', 20), { tag: 'paid' });
    assert.deepEqual(sorted(await poll(await f.open('pull', options), 20)), numbered('second', 20));
  });

  if (client.litePull) {
    scenario('a lite pull consumer filters by SQL', async (f) => {
      const producer = await f.open('producer');
      for (const total of ['5', '150', '7', '200']) await producer.send(total, { shard: 'one queue', properties: { total } });
      assert.deepEqual(bodies(await poll(await f.open('pull', { from: 'first', sql: 'total > 100' }), 2)), ['150', '200']);
    });

    scenario(`a lite pull consumer ${client.assigns ? 'with assigned queues ' : ''}commits and seeks`, async (f) => {
      const lines = numbered('line', 10);
      await sendAll(await f.open('producer'), lines, { shard: 'one queue' });
      const consumer = await f.open('pull', { from: 'first', assign: client.assigns });
      const messages = await poll(consumer, 10);
      assert.deepEqual(messages.map(({ body, offset }) => [body, offset]), lines.map((body, offset) => [body, offset]));
      const commit = async (offset) => {
        await consumer.call('commit', { topic: f.name });
        await until(`offset ${offset} to be committed`, async () => await consumer.call('committed', place(messages[0])) === offset, 500);
      };
      await commit(10);
      await f.drained();

      await consumer.call('seek', place(messages[4]));
      assert.deepEqual(bodies(await poll(consumer, 6)), lines.slice(4));
      await assert.rejects(consumer.call('seek', { ...place(messages[0]), offset: 11 }), /min offset = 0, max offset = 10/);
    });
  }

  if (client.manualPull) {
    scenario('a consumer pulls from an offset of its own choice', async (f) => {
      const lines = numbered('line', 10);
      const [{ queue }] = await sendAll(await f.open('producer', { sharded: true }), lines, { shard: 'one queue' });
      const consumer = await f.open('manual');
      for (const offset of [6, 2]) {
        assert.deepEqual(bodies(await consumer.call('pullFrom', { topic: f.name, broker: f.site.broker, queue, offset })), lines.slice(offset));
      }
    });
  }

  if (client === GO) {
    scenario('a pull consumer gets again what it failed', async (f) => {
      await (await f.open('producer')).send('flaky');
      const consumer = await f.open('pull', { from: 'first', maxReconsumes: 3 });
      await poll(consumer, 1);
      await consumer.call('fail');
      assert.deepEqual((await poll(consumer, 1)).map(({ body, reconsumes }) => [body, reconsumes]), [['flaky', 1]]);
      await consumer.call('commit');
      await f.drained();
    });
  }
};
