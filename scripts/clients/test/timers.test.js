// A timer is never early, and retention leaves it alone until it has fired.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Cluster } = require('../lib/cluster');
const { Timers } = require('../lib/timers');
const { inParallel, sleep, until } = require('../lib/wait');

// Small enough that a test's few messages fill several segments.
const ROLL_EARLY = ['--segment-bytes', '65536', '--checkpoint-bytes', '65536'];

describe('timers', { concurrency: true }, () => {
  const cluster = new Cluster(ROLL_EARLY);
  let address;
  before(async () => {
    await cluster.grow(3);
    address = (await cluster.follower()).address;
  });
  after(() => cluster.stop());

  test('deadlines on and beside round times keep their millisecond, and are never early', async (t) => {
    const timers = new Timers('exact');
    const [producer, consumer] = [await cluster.producer(address, ['exact']), await cluster.consumer(address, 'exact', 'exact')];
    // A multiple of 1,000 ms and one of 1,024 ms each occur within about a second.
    const soon = Date.now() + 2000;
    const rounds = [10, 64, 100, 256, 1000, 1024].flatMap((tick) => [0, 1].map((later) => (Math.ceil(soon / tick) + later) * tick));
    const dues = rounds.flatMap((round) => [round - 1, round, round + 1]);
    const run = async () => {
      await inParallel(dues.length, 8, (i) => timers.schedule(producer, dues[i]));
      await until('every timer', () => timers.stored.size === dues.length);
    };
    await timers.watch(consumer, run());
    await timers.drainAndCheck(cluster, consumer);
    t.diagnostic(`least lateness: ${timers.leastLateness} ms`);

    // A slow consumer would hide a slightly early timer. The broker's store time does not.
    const stamped = await cluster.ferry('receive', 'exact', '--group', 'stamps', '--count', `${dues.length}`, '--wait', '1m');
    assert.equal(stamped.length, dues.length);
    assert.deepEqual(stamped.filter(({ due, visible_at: visible }) => !(visible >= due)), []);
  });

  test('four timers, sent latest first, outlive a shorter retention', async () => {
    const RETENTION_MS = 6000;
    await cluster.ferry('topic', 'create', 'brief', '--retention', `${RETENTION_MS}ms`);
    const timers = new Timers('brief');
    const [producer, consumer] = [await cluster.producer(address, ['brief']), await cluster.consumer(address, 'brief', 'brief')];
    const start = Date.now();
    const sent = [];
    const run = async () => {
      for (const delay of [18_000, 15_000, 13_000, 2000]) {
        sent.push(await timers.schedule(producer, start + delay));
        await inParallel(250, 16, () => timers.send(producer));
      }
      await until('all but the last', () => timers.stored.size >= timers.sent.size - 1);
    };
    await timers.watch(consumer, run());

    // The last is left unread for a while: its retention counts from its firing.
    await until('the last to fire', async () => (await cluster.describe('topic', 'brief')).timers_pending === 0);
    await sleep(RETENTION_MS / 4);
    assert.ok((await cluster.describe('topic', 'brief')).first_offset >= 250, 'retention left what was sent after the latest timer');
    await timers.drainAndCheck(cluster, consumer);
    const fired = [...timers.stored].sort(([a], [b]) => a - b).filter(([, { due }]) => due !== undefined);
    assert.deepEqual(fired.map(([, { id }]) => id), sent.map(({ id }) => id).reverse());
    await cluster.verify();
  });
});
