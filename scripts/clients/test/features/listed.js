// What `ferry client list` says of each client.
const assert = require('node:assert/strict');

const { until } = require('../../lib/wait');

module.exports = (scenario, { name }) => {
  scenario('a producer and a consumer are listed as what they are', async (fixture) => {
    const producer = await fixture.create('normal');
    await producer.send('held', { tag: 'paid' });
    await (await fixture.open('simple', { tags: 'paid' })).take(1, 3_600_000);
    // The command fails if a busy node misses its turn to answer.
    const rows = await until('a whole list', () => fixture.cluster.ferry('client', 'list', '--topic', fixture.name).catch(() => undefined), 500);
    const language = name === 'spring' ? 'java' : name.replace(/\d+$/, '');
    assert.deepEqual(rows.map((row) => [row.kind, row.protocol, row.language, row.group, row.filter, row.held]).sort(), [
      ['producer', 'grpc', language, '', '', null], ['simple', 'grpc', language, fixture.name, 'paid', 1],
    ]);
    for (const { version, address } of rows) assert.match(`${version} ${address}`, /^\d+\.\d+\.\d+\S* 127\.0\.0\.1:\d+$/);
  });
};
