// What happens to a message when its push consumer fails it or dies.
const assert = require('node:assert/strict');

const { Driver } = require('../../lib/driver');
const { attempts, bodies } = require('../../lib/fixture');

const failBad = ({ body }) => (body === 'bad' ? 'failure' : 'success');
const gaps = (calls) => calls.slice(1).map(({ at }, i) => at - calls[i].at);
const origins = (letters) => letters.map((letter) => [letter.message_id, letter.origin_topic, letter.origin_offset]);

module.exports = (scenario, language) => {
  if (!language.push) return;

  scenario('a push consumer\'s failures follow the back-off, and end as a dead letter', async (fixture) => {
    // Longer than any delay that a client, or the default schedule, would choose.
    const producer = await fixture.create('normal', '--max-attempts', '3', '--backoff', '2s,6s');
    const good = await producer.send('good');
    const { id } = await producer.send('bad', { tag: 'poison' });
    const shards = await fixture.shardsById();
    const consumer = await fixture.open('push', { handler: failBad });

    const letters = await fixture.deadLetters();
    assert.deepEqual(origins(letters), [[id, fixture.name, shards.get(id) === shards.get(good.id) ? 1 : 0]]); // Offsets count within a shard.
    assert.equal(letters[0].attempts, 3);
    await fixture.drained();
    assert.deepEqual(attempts(consumer.seen).sort(), ['bad#1', 'bad#2', 'bad#3', 'good#1']);
    const waits = gaps(consumer.seen.filter(({ body }) => body === 'bad'));
    assert.ok(waits[0] >= 2000 && waits[1] >= 6000, `retried after ${waits.join(' and ')} ms`);

    const dlqConsumer = await fixture.open('simple', { topic: `%DLQ%${fixture.name}`, group: `${fixture.name}-undertaker` });
    const [dead] = await dlqConsumer.take(1);
    assert.deepEqual([dead.id, dead.body, dead.tag], [id, 'bad', 'poison']);
  });

  // The lease renews while the client retries, so only the client's own call can end this.
  scenario('a FIFO push consumer retries in memory, forwards to the dead letters and goes on', async (fixture) => {
    const producer = await fixture.create('fifo', '--fifo', '--max-attempts', '3', '--backoff', '2s');
    const receipts = [];
    for (const body of ['first', 'bad', 'last']) receipts.push(await producer.send(body, { messageGroup: 'order-42' }));
    const consumer = await fixture.open('push', { handler: failBad });

    const calls = await consumer.called(5);
    await fixture.drained();
    const retries = language.countsRetries ? ['bad#2', 'bad#3'] : ['bad#1', 'bad#1'];
    assert.deepEqual(attempts(calls), ['first#1', 'bad#1', ...retries, 'last#1']);
    // A client that ignored the schedule would wait a second or less. Its timers are not exact.
    const waits = gaps(calls.slice(1, 4));
    assert.ok(waits.every((wait) => wait > 1500), `retried after ${waits.join(' and ')} ms`);
    assert.deepEqual(origins(await fixture.deadLetters()), [[receipts[1].id, fixture.name, 1]]);
  });

  scenario('a message goes to another push consumer when its holder is killed', async (fixture, t) => {
    const producer = await fixture.create('normal');
    const victim = new Driver(language, fixture.cluster.folder);
    t.after(() => victim.kill());
    await producer.send('work');
    const holder = await fixture.open('push', { handler: () => new Promise(() => {}) }, victim);
    await holder.called(1);
    const successor = await fixture.open('push');
    assert.deepEqual(successor.seen, []);

    await victim.kill();
    const killed = Date.now();
    const [message] = await successor.called(1);
    t.diagnostic(`handed on after ${message.at - killed} ms`);
    await fixture.drained();
    assert.deepEqual(attempts([...holder.seen, ...successor.seen]), ['work#1', 'work#2']);
  });

  scenario('a push consumer shuts down, and the next carries on where it stopped', async (fixture) => {
    const producer = await fixture.create('normal');
    await producer.send('before');
    const first = await fixture.open('push');
    await first.called(1);
    await fixture.drained();
    await first.close();

    await producer.send('after');
    const second = await fixture.open('push');
    await second.called(1);
    await fixture.drained();
    assert.deepEqual([bodies(first.seen), bodies(second.seen)], [['before'], ['after']]);
  });
};
