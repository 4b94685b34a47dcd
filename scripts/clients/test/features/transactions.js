// A half message is hidden until it is decided, by its sender or by a check.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/fixture');
const { until } = require('../../lib/wait');

/** The ids of the topic's undecided messages. */
async function undecided(fixture) {
  return (await fixture.cluster.ferry('txn', 'list')).filter(({ topic }) => topic === fixture.name).map(({ message_id: id }) => id);
}

module.exports = (scenario, language) => {
  scenario('a commit shows a message, a rollback drops it, and the first decision stands', async (fixture) => {
    const producer = await fixture.create('transaction');
    const consumer = await fixture.open('simple');
    const [dropped, kept] = [await producer.begin('dropped'), await producer.begin('kept')];
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual((await undecided(fixture)).sort(), [dropped.id, kept.id].sort());

    await dropped.rollback();
    await kept.commit();
    if (language.decidesAgain) {
      await kept.commit();
      await assert.rejects(dropped.commit(), /rolled back/);
      await assert.rejects(kept.rollback(), /committed/);
    }
    const [message] = await consumer.take(1);
    assert.deepEqual([message.id, message.body], [kept.id, 'kept']);
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual(await undecided(fixture), []);
  });

  scenario('the sender\'s checker settles what was left open, and is asked again if unsure', async (fixture) => {
    const bystander = await fixture.create('transaction');
    const answers = { yes: ['commit'], no: ['rollback'], later: ['unknown', 'commit'] };
    const handler = ({ body }) => (answers[body].length > 1 ? answers[body].shift() : answers[body][0]);
    const sender = await fixture.open('producer', { handler });
    const ids = {};
    for (const body of Object.keys(answers)) ids[body] = (await sender.begin(body)).id;

    const consumer = await fixture.open('simple');
    assert.deepEqual(bodies(await consumer.take(2)).sort(), ['later', 'yes']);
    await until('the rollback', async () => (await undecided(fixture)).length === 0, 500);
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual(Object.fromEntries(sender.seen.map(({ body, id }) => [body, id])), ids);
    assert.deepEqual(bystander.seen, []);
  });

  scenario('another producer is asked once the sender has gone', async (fixture) => {
    const sender = await fixture.create('transaction');
    const { id } = await sender.begin('orphan');
    await sender.close();

    const successor = await fixture.open('producer', { handler: () => 'commit' });
    const [message] = await (await fixture.open('simple')).take(1);
    assert.deepEqual([message.id, successor.seen[0].id], [id, id]);
  });
};
