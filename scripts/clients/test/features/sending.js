// Normal, FIFO, delayed and priority messages and filters, seen by a simple consumer.
const assert = require('node:assert/strict');

const { attempts, bodies } = require('../../lib/fixture');

module.exports = (scenario, language) => {
  scenario('a normal message keeps its fields, and returns until it is acked', async (fixture) => {
    const producer = await fixture.create('normal');
    const sent = { tag: 'paid', keys: language.severalKeys ? ['order-42', '订单'] : ['订单'], properties: { region: 'Zürich', retries: '0' } };
    const receipt = await producer.send('naïve 消息', sent);
    const consumer = await fixture.open('simple');

    let hidden = Date.now();
    const [first] = await consumer.take(1, language.changes ? undefined : 2000);
    const { id, topic, body, tag, keys, properties } = first;
    for (const name of language.addsProperties) delete properties[name];
    assert.deepEqual(
      { id, topic, body, tag, keys: keys.sort(), properties },
      { id: receipt.id, topic: fixture.name, body: 'naïve 消息', ...sent },
    );
    if (language.changes) {
      assert.deepEqual(await consumer.receive(), []);
      hidden = Date.now();
      await consumer.change(first, 2000);
    }
    const [second] = await consumer.take(1);
    assert.deepEqual([first.attempt, second.attempt], [1, 2]);
    assert.ok(second.at - hidden >= 2000, `back after ${second.at - hidden} ms`);
    await consumer.ack(second);
    await fixture.drained();
  });

  scenario('a message group has one message out at a time, in order', async (fixture) => {
    const producer = await fixture.create('fifo');
    for (const body of ['a1', 'a2', 'b1', 'a3', 'b2']) await producer.send(body, { messageGroup: body[0] });
    const consumer = await fixture.open('simple');

    const heads = await consumer.take(2);
    assert.deepEqual(heads.map(({ body, messageGroup }) => `${body} of ${messageGroup}`).sort(), ['a1 of a', 'b1 of b']);
    assert.deepEqual(await consumer.receive(), []);
    let message = heads.find(({ body }) => body === 'a1');
    for (const next of ['a2', 'a3']) {
      await consumer.ack(message);
      [message] = await consumer.take(1);
      assert.equal(message.body, next);
    }
    assert.deepEqual(await consumer.receive(), []);
  });

  scenario(`a delayed message is not early${language.recalls ? ', and a recalled one is gone' : ''}`, async (fixture) => {
    const producer = await fixture.create('delay');
    const consumer = await fixture.open('simple');
    // Python and Rust send whole seconds.
    const inSeconds = (seconds) => (Math.ceil(Date.now() / 1000) + seconds) * 1000;
    if (language.recalls) {
      const recalled = await producer.send('recalled', { due: inSeconds(3600) });
      assert.equal((await fixture.cluster.describe('topic', fixture.name)).timers_pending, 1);
      assert.equal(await producer.recall(recalled.handle), recalled.id);
    }

    const due = inSeconds(3);
    const kept = await producer.send('kept', { due });
    const [message] = await consumer.take(1);
    assert.equal(message.body, 'kept');
    assert.ok(language.exactDue ? message.due === due : message.due >= due, `due at ${message.due}, and not ${due}`);
    assert.ok(message.at >= message.due, `${message.due - message.at} ms early`);
    if (language.recalls) await assert.rejects(producer.recall(kept.handle), /40400/);
    const { timers_pending: pending, next_offset: fired } = await fixture.cluster.describe('topic', fixture.name);
    assert.deepEqual({ pending, fired }, { pending: 0, fired: 1 });
  });

  if (language.priority) {
    scenario('the highest priority comes first, in send order within a level', async (fixture) => {
      const producer = await fixture.create('priority');
      for (const body of ['0a', '5a', '9a', '5b', '0b', '9b', '1a']) await producer.send(body, { priority: Number(body[0]) });
      await producer.send('9c', { priority: 10 });
      const messages = await (await fixture.open('simple')).take(8);
      const wanted = ['9a', '9b', '9c', '5a', '5b', '1a', '0a', '0b'];
      assert.deepEqual(wanted.map((body) => messages.find((message) => message.body === body).priority), [9, 9, 10, 5, 5, 1, 0, 0]);
      // Priority holds within a shard.
      const shards = await fixture.shardsById();
      for (const shard of new Set(shards.values())) {
        const got = bodies(messages.filter(({ id }) => shards.get(id) === shard));
        assert.deepEqual(got, wanted.filter((body) => got.includes(body)));
      }
    });
  }

  if (language.name === 'rust') {
    scenario('an empty body is refused with a code that the client knows, as any other makes it panic', async (fixture) => {
      await assert.rejects((await fixture.create('normal')).send(''), /BAD_REQUEST.*body/);
    });
  }

  scenario('a simple consumer gets the dead letters of another', async (fixture) => {
    const { id } = await (await fixture.create('normal', '--max-attempts', '1')).send('bad');
    assert.deepEqual(await fixture.cluster.ferry('dlq', 'list', fixture.name), []);
    await (await fixture.open('simple')).take(1, 1000);
    await fixture.deadLetters();
    const dlqConsumer = await fixture.open('simple', { topic: `%DLQ%${fixture.name}`, group: `${fixture.name}-undertaker` });
    const [dead] = await dlqConsumer.take(1);
    assert.deepEqual([dead.id, dead.body], [id, 'bad']);
    await dlqConsumer.ack(dead);
    await fixture.drained(`${fixture.name}-undertaker`);
  });

  scenario('tag and SQL filters pick for each kind of consumer', async (fixture) => {
    const producer = await fixture.create('normal');
    await producer.send('red 5', { tag: 'red', properties: { size: '5' } });
    await producer.send('green 20', { tag: 'green', properties: { size: '20' } });
    await producer.send('red 100', { tag: 'red', properties: { size: '100' } });
    await producer.send('red', { tag: 'red' });
    await producer.send('30', { properties: { size: '30' } });
    await producer.send('blue 12', { tag: 'blue', properties: { size: '12' } });
    const filters = [
      [{ tags: 'green || blue' }, ['blue 12', 'green 20']],
      [{ sql: 'TAGS IN (\'red\', \'blue\') AND NOT (size < 10)' }, ['blue 12', 'red 100']],
    ];

    await Promise.all(filters.map(async ([filter, wanted], i) => {
      const simple = await fixture.open('simple', { ...filter, group: `${fixture.name}-simple-${i}` });
      assert.deepEqual(bodies(await simple.take(wanted.length)).sort(), wanted);
      assert.deepEqual(await simple.receive(), []);
      if (!language.push) return;

      const group = `${fixture.name}-push-${i}`;
      const push = await fixture.open('push', { ...filter, group });
      await push.called(wanted.length);
      await fixture.drained(group);
      assert.deepEqual(attempts(push.seen).sort(), wanted.map((body) => `${body}#1`));
    }));
    await assert.rejects((await fixture.open('simple', { sql: 'size >' })).receive(), /40010|ILLEGAL_FILTER_EXPRESSION/);
  });
};
