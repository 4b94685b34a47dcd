const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { bodies, heard, numbered, sendAll, settled, sorted } = require('../lib/fixture');

const never = () => new Promise(() => {});

module.exports = (scenario) => {
  scenario('the members of a group share its queues, and a later one starts where they stopped', async (f) => {
    const producer = await f.open('producer');
    const members = [await f.open('push'), await f.open('push')];
    await settled(producer, members);
    // A member that has yet to hear of the other still reads every queue.
    let round = 0;
    await until('each message to go to one member', async () => {
      const prefix = `round ${round++}:`;
      await sendAll(producer, numbered(prefix, 32));
      await heard(members, numbered(prefix, 32));
      await f.drained();
      const shares = members.map(({ seen }) => bodies(seen).filter((body) => body.startsWith(prefix)).length);
      return shares[0] + shares[1] === 32 && !shares.includes(0);
    });
    await f.close(...members);

    await sendAll(producer, numbered('later', 16));
    const later = await f.open('push');
    await heard([later], numbered('later', 16));
    await f.drained();
    assert.deepEqual(later.seen.map(({ body }) => body).sort(), numbered('later', 16));
  }, { slow: true });

  scenario('what a killed consumer held goes to the survivor, in order if it is orderly', async (f) => {
    const process = f.ownProcess();
    const groups = [{ group: f.name }, { group: `${f.name}-orderly`, orderly: true }];
    const producer = await f.open('producer', { sharded: true });
    const keys = numbered('key', 12);
    const all = keys.flatMap((key) => numbered(key, 4));
    // Go's client can fail first sends that run at once: only one of them stores the route.
    for (const shard of keys) await sendAll(producer, numbered(shard, 4), { shard });

    for (const options of groups) await (await f.open('push', { ...options, handler: never }, process)).called(1);
    const survivors = await Promise.all(groups.map((options) => f.open('push', options)));
    await f.kill(process);

    for (const survivor of survivors) await heard([survivor], all);
    await Promise.all(groups.map(({ group }) => f.drained(group)));
    for (const key of keys) assert.deepEqual(bodies(survivors[1].seen).filter((body) => body.startsWith(key)), numbered(key, 4));
  }, { slow: true });

  scenario('each broadcasting consumer gets every message, and a failure is not retried', async (f) => {
    const producer = await f.open('producer');
    const options = { broadcast: true, from: 'first', retryLevel: 1 };
    const consumers = [
      await f.open('push', { ...options, instance: `${f.name}-a` }),
      await f.open('push', { ...options, instance: `${f.name}-b`, handler: () => 'failure' }),
    ];
    await sendAll(producer, numbered('news', 20));
    for (const consumer of consumers) await heard([consumer], numbered('news', 20));
    // This is due well after any retry.
    await producer.send('the end', { delayLevel: 2 });
    for (const consumer of consumers) {
      await heard([consumer], ['the end']);
      assert.deepEqual(sorted(consumer.seen), [...numbered('news', 20), 'the end']);
    }
  });

  scenario('tag and SQL filters choose the messages', async (f) => {
    const producer = await f.open('producer');
    const wanted = [
      [{ tags: 'paid || shipped' }, ['paid 150', 'paid 5', 'shipped 150', 'shipped 5']],
      [{ sql: "total > 100 AND TAGS <> 'paid'" }, ['draft 150', 'shipped 150']],
    ];
    const consumers = await Promise.all(wanted.map(([filter], index) => f.open('push', { ...filter, group: `${f.name}-${index}` })));
    await producer.send('untagged');
    for (const tag of ['draft', 'paid', 'shipped']) {
      for (const total of ['5', '150']) await producer.send(`${tag} ${total}`, { tag, properties: { total } });
    }
    await Promise.all(wanted.map(async ([, matching], index) => {
      await heard([consumers[index]], matching);
      await f.drained(`${f.name}-${index}`);
      assert.deepEqual(sorted(consumers[index].seen), matching);
    }));
  });
};
