// What RocketMQ does where Ferry differs, seen through the Java client. A change
// here is a change to the table in docs/from-rocketmq.md.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { attempts, bodies } = require('../lib/fixture');
const { sleep, until } = require('../lib/wait');
const { RocketMQFixture, folder } = require('./fixture');

const HOUR = 3_600_000;
const MIB = 1024 * 1024;

/** Receives until a poll is empty. */
async function drain(consumer) {
  const messages = await consumer.receive();
  return messages.length === 0 ? [] : [...messages, ...await drain(consumer)];
}

describe('RocketMQ', { concurrency: true }, () => {
  let driver;
  before(() => (driver = new Driver(LANGUAGES.find(({ name }) => name === 'java'), folder)));
  after(() => driver.kill());
  const scenario = (title, runScenario) => test(title, () => runScenario(new RocketMQFixture(driver)));

  scenario('a topic must exist and has one type; a group is made on first use, and starts at the first message', async (fixture) => {
    const producer = await fixture.create('normal');
    await assert.rejects(producer.send('lost', { topic: 'absent' }), /40402/);
    await assert.rejects(producer.send('ordered', { messageGroup: 'a' }), /message type/);
    await producer.send('first');
    assert.deepEqual(bodies(await (await fixture.open('simple', { group: `${fixture.name}-new` })).take(1)), ['first']);
  });

  scenario('a body of 4 MiB fails the whole poll of the Node client', async (fixture) => {
    const producer = await fixture.create('fifo');
    for (const body of ['small', 'x'.repeat(4 * MIB)]) await producer.send(body, { messageGroup: 'a' });
    const node = new Driver(LANGUAGES.find(({ name }) => name === 'node'), folder);
    const consumer = await fixture.open('simple', {}, node);
    await sleep(1000);
    await assert.rejects(drain(consumer), /RESOURCE_EXHAUSTED/).finally(() => node.kill());
  });

  scenario('a lease is at least 10 s, and a poll at least 5 s', async (fixture) => {
    await fixture.create('normal');
    const consumer = await fixture.open('simple');
    await assert.rejects(consumer.receive(1, 9000), /40011/);
    const asked = Date.now();
    await consumer.receive();
    assert.ok(Date.now() - asked > 4500, `a poll of 1 s took ${Date.now() - asked} ms`);
  });

  scenario('a delay is at most a day, and ends on the next whole second', async (fixture) => {
    const producer = await fixture.create('delay');
    await assert.rejects(producer.send('far', { due: Date.now() + 25 * HOUR }), /40012/);
    const consumer = await fixture.open('simple');
    const second = Math.ceil(Date.now() / 1000) * 1000 + 20_000;
    for (const due of [second + 1, second + 999]) await producer.send('near', { due });
    const [{ at }] = await consumer.take(1);
    assert.ok(at >= second + 1000, `it came ${at - second} ms into the second`);
  });

  scenario('a recall works, and one that is late or malformed is an internal error', async (fixture) => {
    const producer = await fixture.create('delay');
    const consumer = await fixture.open('simple');
    const due = Date.now() + 20_000;
    const recalled = await producer.send('recalled', { due });
    assert.equal(await producer.recall(recalled.handle), recalled.id);
    const kept = await producer.send('kept', { due: due + 2000 });
    assert.deepEqual(bodies(await consumer.take(1)), ['kept']);
    await sleep(2000);
    await assert.rejects(producer.recall(kept.handle), /50001/);
    await assert.rejects(producer.recall('key:kept'), /50001/);
  });

  for (const flags of [[], ['--fifo']]) {
    const fifo = flags.length > 0;
    scenario(fifo ? 'a FIFO group gets a batch, which then blocks its queue' : 'another group keeps no order', async (fixture) => {
      const producer = await fixture.create('fifo', ...flags);
      for (const body of ['a1', 'a2', 'a3']) await producer.send(body, { messageGroup: 'a' });
      const consumer = await fixture.open('simple');
      await sleep(1000);
      assert.deepEqual(bodies(await consumer.receive()), ['a1', 'a2', 'a3']);
      // With eight queues, some of these message groups share a queue with group a.
      const keys = Array.from({ length: 40 }, (_, i) => `key-${i}`);
      await Promise.all(keys.map((key) => producer.send(key, { messageGroup: key })));
      assert.equal((await drain(consumer)).length < keys.length, fifo);
    });
  }

  scenario('NOT binds tighter than a comparison, and a bad filter is an internal error', async (fixture) => {
    const producer = await fixture.create('normal');
    for (const a of ['1', '2']) await producer.send(a, { properties: { a } });
    const pick = async (sql, i) => bodies(await drain(await fixture.open('simple', { sql, group: `${fixture.name}-${i}` })));
    assert.deepEqual(await Promise.all(['NOT (a = 1)', 'NOT a = 1'].map(pick)), [['2'], []]);
    await assert.rejects(pick('a >', 2), /50001/);
  });

  scenario('priorities from the last queue up are one level', async (fixture) => {
    const producer = await fixture.create('priority');
    for (const priority of [0, 5, 7, 10, 9]) await producer.send(`${priority}`, { priority });
    const consumer = await fixture.open('simple');
    assert.deepEqual(bodies(await consumer.take(5)), ['7', '10', '9', '5', '0']);
  });

  scenario('an ack after the lease has run out is refused', async (fixture) => {
    const producer = await fixture.create('normal');
    await producer.send('slow');
    const consumer = await fixture.open('simple');
    const [message] = await consumer.take(1, 10_000);
    await sleep(10_500);
    await assert.rejects(consumer.ack(message), /40013/);
  });

  scenario('a dead letter keeps its id and tag', async (fixture) => {
    const producer = await fixture.create('normal', '--max-attempts', '2', '--backoff', '1s');
    const { id } = await producer.send('bad', { tag: 'poison' });
    const consumer = await fixture.open('push', { handler: () => 'failure' });
    await consumer.called(2);
    const letters = { topic: `%DLQ%${fixture.name}`, group: `${fixture.name}-undertaker` };
    // The topic exists only once it has a message.
    const [dead] = await (await until('the topic', () => fixture.open('simple', letters).catch(() => undefined), 5000)).take(1);
    assert.deepEqual([dead.id, dead.tag, attempts(consumer.seen)], [id, 'poison', ['bad#1', 'bad#2']]);
  });

  scenario('a commit that is repeated is an internal error', async (fixture) => {
    const producer = await fixture.create('transaction');
    // A check in between makes the proxy take one more decision.
    await until('a refusal', async () => {
      const transaction = await producer.begin('twice');
      await transaction.commit();
      return transaction.commit().then(() => false, (error) => /50001/.test(error.message));
    });
  });

  scenario('a transaction check goes to any producer of the topic', async (fixture) => {
    const bystander = await fixture.create('transaction');
    const sender = await fixture.open('producer', { handler: () => 'unknown' });
    for (let i = 0; i < 4; i++) await sender.begin('open');
    await Promise.all([bystander.called(1), sender.called(1)]);
  });

  scenario('a new lite subscription ignores tail_n and timestamp', async (fixture) => {
    const producer = await fixture.create('lite');
    for (const body of ['n0', 'n1', 't0', 't1']) await producer.send(body, { liteTopic: body[0] });
    const consumer = await fixture.open('lite-push');
    await consumer.subscribe('n', 'tail', 1);
    await consumer.subscribe('t', 'time', Date.now());
    assert.deepEqual(bodies(await consumer.called(4)).sort(), ['n0', 'n1', 't0', 't1']);
  });
});
