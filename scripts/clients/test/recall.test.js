// A timer whose recall succeeds never fires, and any other fires once.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Timers } = require('../lib/timers');
const { inParallel, sleep, until } = require('../lib/wait');

const HOUR = 3_600_000;
const WAYS = ['handle', 'key'];

describe('recall', () => {
  const cluster = new Cluster();
  before(() => cluster.grow(3));
  after(() => cluster.stop());

  /** The client sends recalls only to its access point, so that must be a node that stays up. */
  async function open(t, topic) {
    const { address } = await cluster.follower();
    t.after(() => cluster.closeClients());
    return [new Timers(topic), await cluster.producer(address, [topic]), await cluster.consumer(address, topic, topic)];
  }

  test('by handle or by key, in and beyond the next second, and twice', async (t) => {
    const [timers, producer, consumer] = await open(t, 'levels');
    for (const by of WAYS) {
      for (const delay of [700, 2500, HOUR, 400 * 24 * HOUR]) {
        // A timer that is nearly due may fire before its recall. It must then be delivered, and the test tries
        // another.
        const timer = await until(`a recall ${delay} ms ahead`, async () => {
          const due = Date.now() + delay;
          const candidate = await timers.schedule(producer, due);
          if (await timers.recall(producer, candidate, by)) return candidate;
          assert.ok(Date.now() >= due, 'a timer was not pending before it was due');
          return undefined;
        });
        assert.equal(await timers.recall(producer, timer, by), true);
        assert.equal(await timers.recall(producer, timer, 'handle'), true);
      }
    }
    // Timers fire in order, so this one shows that the near ones' time has passed.
    await timers.schedule(producer, Date.now() + 2600);
    await timers.drainAndCheck(cluster, consumer);
  });

  test('a key takes all of its timers, and no others', async (t) => {
    const [timers, producer] = await open(t, 'keyed');
    const elsewhere = new Timers('elsewhere');
    const due = Date.now() + HOUR;
    const oldest = await timers.schedule(producer, due + 1, 'order-4');
    await timers.schedule(producer, due, 'order-4');
    const kept = [await timers.schedule(producer, due, 'order-42'), await elsewhere.schedule(producer, due, 'order-4')];

    assert.equal((await producer.recallMessage('keyed', 'key:order-4')).messageId, oldest.id);
    assert.equal((await producer.recallMessage('keyed', 'key:order-4')).messageId, '0'.repeat(34));
    const listed = [...await cluster.ferry('timer', 'list', 'keyed'), ...await cluster.ferry('timer', 'list', 'elsewhere')];
    assert.deepEqual(listed.map(({ message_id: id, keys: [key], handle }) => ({ id, key, handle })), kept);
  });

  test('a property replaces the timers of a key, and no consumer sees it', async (t) => {
    const [timers, producer, consumer] = await open(t, 'replaced');
    const send = (keys, delay, property) => producer.send({
      topic: 'replaced', keys, body: Buffer.from('edit'), deliveryTimestamp: new Date(Date.now() + delay), properties: new Map([property]),
    });
    const other = await timers.schedule(producer, Date.now() + HOUR, 'user-1');
    await timers.schedule(producer, Date.now() + HOUR, 'doc-7');
    await send(['doc-7'], HOUR, ['__FERRY_REPLACE', 'true']);
    await assert.rejects(send(['doc-7', 'user-1'], HOUR, ['__FERRY_REPLACE', 'true']), /has 2 keys/);
    assert.equal((await cluster.describe('topic', 'replaced')).timers_pending, 2);

    const last = await send(['doc-7', 'user-1'], 100, ['__FERRY_REPLACE_KEY', 'doc-7']);
    const fired = await until('the last timer', async () => (await consumer.receive(1, 30_000))[0]);
    assert.deepEqual([fired.messageId, fired.properties.size], [last.messageId, 0]);
    assert.deepEqual((await cluster.ferry('timer', 'list', 'replaced')).map(({ message_id: id }) => id), [other.id]);
  });

  test('after firing, for another topic or for nothing, it is an error', async (t) => {
    const [timers, producer, consumer] = await open(t, 'refused');
    const fired = [await timers.schedule(producer, Date.now() + 200), await timers.schedule(producer, Date.now() - HOUR)];
    await timers.drainAndCheck(cluster, consumer);
    for (const timer of fired) for (const by of WAYS) assert.equal(await timers.recall(producer, timer, by), false);

    const foreign = await new Timers('foreign').schedule(producer, Date.now() + HOUR, 'foreign');
    await assert.rejects(producer.recallMessage('refused', foreign.handle), /code: 40013/);
    await assert.rejects(producer.recallMessage('refused', 'key:foreign'), /code: 40400/);
    await assert.rejects(producer.recallMessage('refused', 'nonsense'), /code: 40013/);
    await assert.rejects(producer.recallMessage('absent', 'key:foreign'), /code: 40402/);
    assert.equal((await cluster.describe('topic', 'foreign')).timers_pending, 1);
  });

  test('handles, keys and past recalls outlive kill -9 of all three nodes', async (t) => {
    const [timers, producer, consumer] = await open(t, 'restarted');
    const recalls = [];
    for (const by of WAYS) {
      const [earlier, later] = [await timers.schedule(producer, Date.now() + HOUR), await timers.schedule(producer, Date.now() + HOUR)];
      assert.equal(await timers.recall(producer, earlier, by), true);
      recalls.push([earlier, by], [later, by]);
    }
    const kept = await timers.schedule(producer, Date.now() + HOUR);

    await Promise.all(cluster.nodes.map((node) => node.kill()));
    await Promise.all(cluster.nodes.map((node) => node.start()));
    await cluster.verify();
    for (const [timer, by] of recalls) assert.equal(await timers.recall(producer, timer, by), true);

    const [moved] = await cluster.ferry('timer', 'reschedule', timers.topic, kept.handle, '--delay', '100ms');
    timers.sent.get(kept.id).due = Date.parse(moved.due);
    await timers.drainAndCheck(cluster, consumer);
  });

  test('racing the deadline across kill -9 of the leader, the answer is true', async (t) => {
    const COUNT = 450;
    const AHEAD_MS = [2000, 40, 15, 8, 4, 2, 0, -5, -1000];
    const [timers, producer, consumer] = await open(t, 'race');
    const leader = await cluster.leader();
    const start = Date.now() + 6000;
    const dueOf = (i) => start + 8 * i;
    const scheduled = [];
    await inParallel(COUNT, 32, async (i) => (scheduled[i] = await timers.schedule(producer, dueOf(i))));

    const answers = [];
    let waiting = 0;
    let waitingAtKill;
    const race = async (timer, i) => {
      await sleep(Math.max(0, dueOf(i) - AHEAD_MS[i % AHEAD_MS.length] - Date.now()));
      waiting++;
      const answer = timers.recall(producer, timer, WAYS[i % 2]).finally(() => waiting--);
      if (i === COUNT / 2 + 4) {
        waitingAtKill = waiting;
        await Promise.all([answer, leader.kill()]);
      }
      answers[i] = await answer;
    };
    await timers.watch(consumer, Promise.all(scheduled.map(race)));

    const cancelled = answers.filter(Boolean).length;
    t.diagnostic(`${cancelled} of ${COUNT} cancelled; ${waitingAtKill} recalls open at the kill; ${timers.repeated} repeated`);
    assert.ok(cancelled > 0 && cancelled < COUNT, 'the recalls did not race the deadlines');
    await leader.start();
    await inParallel(COUNT, 32, async (i) => assert.equal(await timers.recall(producer, scheduled[i], WAYS[i % 2]), answers[i], `the answer for timer ${i} changed`));
    await timers.drainAndCheck(cluster, consumer);
    assert.equal(timers.stored.size, COUNT - cancelled);
    await cluster.verify();
  });
});
