// Lite topics: subscriptions, start offsets, suspension, failures and take-overs.
const assert = require('node:assert/strict');

const { attempts, bodies } = require('../../lib/fixture');
const { sleep, until } = require('../../lib/wait');

/** How often a client syncs its subscriptions. */
const SYNC_MS = 30_000;

const of = (liteTopic, messages) => messages.filter((message) => message.liteTopic === liteTopic);

/** Sends each body to the lite topic that its first letter names. */
async function send(producer, ...texts) {
  for (const body of texts) await producer.send(body, { liteTopic: body[0] });
}

module.exports = (scenario, language) => {
  if (!language.lite) return;

  scenario('a lite push consumer gets what it subscribes to, in order, and resumes', async (fixture) => {
    const producer = await fixture.create('lite');
    await send(producer, 'a1', 'x1', 'a2', 'b1');
    const consumer = await fixture.open('lite-push');
    await consumer.subscribe('a');
    await consumer.subscribe('b');
    await send(producer, 'b2', 'a3');
    await consumer.called(5);

    await consumer.unsubscribe('a');
    await send(producer, 'a4', 'b3', 'b4');
    await consumer.called(7);
    assert.deepEqual(bodies(consumer.seen.slice(5)), ['b3', 'b4']);
    await consumer.subscribe('a');
    await until('a4', () => bodies(consumer.seen).includes('a4'));
    // The unsubscribe may have overtaken the ack of a3, which then comes twice.
    const got = (liteTopic) => [...new Set(bodies(of(liteTopic, consumer.seen)))];
    assert.deepEqual([got('a'), got('b'), got('x')], [['a1', 'a2', 'a3', 'a4'], ['b1', 'b2', 'b3', 'b4'], []]);
    assert.deepEqual(bodies(consumer.seen).filter((body) => body === 'a1'), ['a1']);
  });

  scenario('a lite push consumer forwards a failed message to the dead letters and goes on', async (fixture) => {
    const producer = await fixture.create('lite', '--lite-parent', fixture.name, '--max-attempts', '2', '--backoff', '1s');
    await send(producer, 'a1', 'a2');
    const consumer = await fixture.open('lite-push', { handler: ({ body }) => (body === 'a1' ? 'failure' : 'success') });
    await consumer.subscribe('a');
    assert.deepEqual(bodies(await consumer.called(3)), ['a1', 'a1', 'a2']);
    const letters = await fixture.deadLetters();
    assert.deepEqual(letters.map((letter) => [letter.body, letter.origin_topic]), [['a1', fixture.name]]);
  });

  scenario('an exclusive lite topic passes to the newest subscriber, and stays there until it is taken back', async (fixture) => {
    const producer = await fixture.create('lite', '--lite-parent', fixture.name, '--exclusive');
    const listed = async () => (await fixture.cluster.ferry('lite', 'list', fixture.name)).find(({ name }) => name === 'a');
    const loser = await fixture.open('lite-push');
    const opened = Date.now();
    await loser.subscribe('a');
    await loser.subscribe('z');
    await send(producer, 'a0');
    await until('the ack of a0', async () => loser.seen.length > 0 && (await listed()).backlog === 0, 500);
    const { owner: oldOwner } = await listed();

    const winner = await fixture.open('lite-push');
    await winner.subscribe('a');
    const { owner } = await listed();
    assert.ok(oldOwner && owner && owner !== oldOwner, `the owner was ${oldOwner}, and is ${owner}`);
    await send(producer, 'a1', 'a2', 'a3', 'a4');
    if (language.handlesEviction) await until('the notice', async () => (await loser.call('subscriptions')).join() === 'z');
    // Otherwise the evicted client still lists the name in its next full sync.
    else await sleep(opened + SYNC_MS + 3000 - Date.now());

    await send(producer, 'a5', 'a6', 'a7', 'a8', 'z1');
    await until('every message', () => loser.seen.length + winner.seen.length >= 10);
    assert.deepEqual(bodies(loser.seen), ['a0', 'z1']);
    assert.deepEqual(attempts(winner.seen), [1, 2, 3, 4, 5, 6, 7, 8].map((i) => `a${i}#1`));
    assert.equal((await listed()).owner, owner);

    await until('the acks', async () => (await listed()).backlog === 0, 500);
    await loser.unsubscribe('a');
    await loser.subscribe('a');
    await send(producer, 'a9');
    assert.deepEqual(bodies(await loser.called(3)), ['a0', 'z1', 'a9']);
  });

  if (language.liteOffsets) {
    scenario('a lite subscription starts where its offset option says', async (fixture) => {
      const producer = await fixture.create('lite');
      await send(producer, 'm0', 'o0', 'n0', 't0', 'm1', 'o1', 'n1', 't1');
      await sleep(20);
      const between = Date.now();
      await sleep(20);
      await send(producer, 'o2', 'n2', 't2');
      const consumer = await fixture.open('lite-push');
      await consumer.subscribe('m', 'max');
      await consumer.subscribe('o', 'offset', 1);
      await consumer.subscribe('n', 'tail', 2);
      await consumer.subscribe('t', 'time', between);
      await send(producer, 'm9', 'o9', 'n9', 't9');
      await until('the last of each', () => bodies(consumer.seen).filter((body) => body.endsWith('9')).length === 4);
      assert.deepEqual(bodies(consumer.seen).sort(), ['m9', 'n1', 'n2', 'n9', 'o1', 'o2', 'o9', 't2', 't9']);

      await consumer.unsubscribe('m');
      await consumer.subscribe('m', 'min');
      assert.deepEqual(bodies((await consumer.called(12)).slice(9)), ['m0', 'm1', 'm9']);
    });
  }

  if (language.suspends) {
    scenario('a suspend puts off one lite topic, and spends no attempt', async (fixture) => {
      const producer = await fixture.create('lite', '--lite-parent', fixture.name, '--max-attempts', '1');
      let suspends = 2;
      const consumer = await fixture.open('lite-push', { handler: ({ body }) => (body === 'a1' && suspends-- > 0 ? 2000 : 'success') });
      await consumer.subscribe('a');
      await send(producer, 'a1', 'a2');
      const calls = await consumer.called(4);
      assert.deepEqual(attempts(calls), ['a1#1', 'a1#1', 'a1#1', 'a2#1']);
      for (const i of [1, 2]) assert.ok(calls[i].at - calls[i - 1].at >= 2000, `back after ${calls[i].at - calls[i - 1].at} ms`);
    });
  }

  if (language.liteSimple) {
    scenario('a lite simple consumer has one message of each lite topic at a time, until it is evicted', async (fixture) => {
      const producer = await fixture.create('lite', '--lite-parent', fixture.name, '--exclusive');
      await send(producer, 'a1', 'a2', 'x1', 'b1', 'a3');
      const consumer = await fixture.open('lite-simple');
      await consumer.subscribe('a');
      await consumer.subscribe('b');
      const heads = await consumer.take(2);
      assert.deepEqual(bodies(heads).sort(), ['a1', 'b1']);
      assert.deepEqual(await consumer.receive(), []);
      await Promise.all(heads.map((message) => consumer.ack(message)));

      await consumer.change((await consumer.take(1))[0], 1000);
      const again = await consumer.take(1);
      // A client that has suspend sets it on every change of a lite message.
      assert.deepEqual(attempts(again), [language.suspends ? 'a2#1' : 'a2#2']);
      await consumer.ack(again[0]);

      const winner = await fixture.open('lite-simple');
      await winner.subscribe('a');
      assert.deepEqual(await consumer.receive(), []);
      assert.deepEqual(attempts(await winner.take(1)), ['a3#1']);
    });
  }
};
