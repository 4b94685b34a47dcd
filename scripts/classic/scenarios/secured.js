const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { CLIENTS } = require('../lib/clients');
const { bodies, heard } = require('../lib/fixture');

module.exports = (scenario, client, site) => {
  if (!site.cluster?.secured) return;

  scenario('a send is refused without TLS, a key, the right secret or a grant', async (f) => {
    const consumer = await f.open('push');
    const callers = {
      'no TLS': { tls: false },
      'no key': { accessKey: undefined },
      'a wrong secret': { secret: 'not the secret' },
      'another topic': await site.user(['send', 'elsewhere']),
      'only consume': await site.credentials({ kind: 'push', topic: f.name, group: f.name }),
    };
    for (const [name, options] of Object.entries(callers)) {
      await assert.rejects((await f.open('producer', options)).send(name), /CODE: 16|No route info/, name);
    }
    await (await f.open('producer')).send('allowed');
    await heard([consumer], ['allowed']);
    await f.drained();
    assert.deepEqual(bodies(consumer.seen), ['allowed']);
  });

  scenario('a consumer with no grant for its group gets nothing, and takes no queue', async (f) => {
    const driver = f.drivers.of(client);
    const intruder = await f.open('push', await site.user(['consume', f.name, '--group', 'elsewhere']));
    await until('a refusal in its log', () => driver.logs().split('\n').some((line) => line.includes('CODE: 16') && line.includes(f.name)), 1000);
    const [producer, consumer] = [await f.open('producer'), await f.open('push')];
    const all = Array.from({ length: 32 }, (_, index) => `${index}`);
    for (const body of all) await producer.send(body);
    await heard([consumer], all);
    assert.deepEqual(intruder.seen, []);
  });

  for (const other of CLIENTS.filter((each) => each !== client)) {
    scenario(`${other.name} ${other.tls ? 'works secured too' : 'has no TLS, and is refused'}`, async (f) => {
      const producer = await f.open('producer', {}, f.drivers.of(other));
      if (!other.tls) return assert.rejects(producer.send('in the clear'), /route info not found/);
      const consumer = await f.open('push', {}, f.drivers.of(other));
      await producer.send('signed');
      await heard([consumer], ['signed']);
      await f.drained();
    });
  }
};
