const assert = require('node:assert/strict');

const { GO } = require('../lib/clients');
const { bodies, heard } = require('../lib/fixture');

module.exports = (scenario, client, site) => {
  for (const kind of client.v5 ? ['namespace', 'namespaceV2'] : ['namespace']) {
    // RocketMQ's broker ignores the newer kind, and so merges the tenants.
    if (kind === 'namespaceV2' && !site.isFerry) continue;

    scenario(`${kind} keeps tenants apart, with their retries`, async (f) => {
      await Promise.all(['north', 'south'].map(async (tenant) => {
        const full = `${tenant}%${f.name}`;
        await f.site.provide(full);
        const producer = await f.open('producer', { [kind]: tenant });
        const consumer = await f.open('push', { [kind]: tenant, retryLevel: 1, handler: ({ reconsumes }) => (reconsumes ? 'success' : 'failure') });
        await producer.send(tenant);
        await consumer.called(2);
        await producer.send('the end');
        await heard([consumer], ['the end']);
        await consumer.called(4);
        await f.drained(full);
        assert.deepEqual(bodies(consumer.seen), [tenant, tenant, 'the end', 'the end']);
        for (const { topic } of consumer.seen) assert.equal(topic, client === GO ? full : f.name);
        if (site.isFerry) assert.equal((await f.ferry('topic', 'describe', full))[0].messages, 2);
      }));
    });
  }
};
