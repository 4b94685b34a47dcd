// A half message is hidden until it is decided, by its sender or by a check.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/scene');
const { until } = require('../../lib/wait');

/** The ids of the topic's undecided messages. */
async function undecided(scene) {
  return (await scene.cluster.ferry('txn', 'list')).filter(({ topic }) => topic === scene.name).map(({ message_id: id }) => id);
}

module.exports = (scenario, language) => {
  scenario('a commit shows a message, a rollback drops it, and the first decision stands', async (scene) => {
    const producer = await scene.create('transaction');
    const consumer = await scene.open('simple');
    const [dropped, kept] = [await producer.begin('dropped'), await producer.begin('kept')];
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual((await undecided(scene)).sort(), [dropped.id, kept.id].sort());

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
    assert.deepEqual(await undecided(scene), []);
  });

  scenario('the sender\'s checker settles what was left open, and is asked again if unsure', async (scene) => {
    const bystander = await scene.create('transaction');
    const answers = { yes: ['commit'], no: ['rollback'], later: ['unknown', 'commit'] };
    const handler = ({ body }) => (answers[body].length > 1 ? answers[body].shift() : answers[body][0]);
    const sender = await scene.open('producer', { handler });
    const ids = {};
    for (const body of Object.keys(answers)) ids[body] = (await sender.begin(body)).id;

    const consumer = await scene.open('simple');
    assert.deepEqual(bodies(await consumer.take(2)).sort(), ['later', 'yes']);
    await until('the rollback', async () => (await undecided(scene)).length === 0, 500);
    assert.deepEqual(await consumer.receive(), []);
    assert.deepEqual(Object.fromEntries(sender.seen.map(({ body, id }) => [body, id])), ids);
    assert.deepEqual(bystander.seen, []);
  });

  scenario('another producer is asked once the sender has gone', async (scene) => {
    const sender = await scene.create('transaction');
    const { id } = await sender.begin('orphan');
    await sender.close();

    const heir = await scene.open('producer', { handler: () => 'commit' });
    const [message] = await (await scene.open('simple')).take(1);
    assert.deepEqual([message.id, heir.seen[0].id], [id, id]);
  });
};
