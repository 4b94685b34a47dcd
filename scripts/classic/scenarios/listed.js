const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');

module.exports = (scenario, client, site) => {
  if (!site.isFerry) return;

  scenario('a producer and a consumer are listed as what they are, until they shut down', async (f) => {
    // The command fails if a busy node misses its turn to answer.
    const list = () => until('a whole list', () => f.ferry('client', 'list', '--topic', f.name).catch(() => undefined), 500);
    const producer = await f.open('producer');
    await producer.send('one', { tag: 'paid' });
    const consumer = await f.open('push', { tags: 'paid', from: 'first' });
    await consumer.called(1);
    const rows = await list(), language = client.name === 'go' ? 'go' : 'java';
    // Until its first heartbeat, a producer has a row for each connection.
    assert.deepEqual(new Set(rows.map((row) => [row.kind, row.protocol, row.language, row.group, row.filter].join(' ').trim())),
      new Set([`producer remoting ${language}`, `push remoting ${language} ${f.name} paid`]));
    // Go's client gives the number of a Java release, and not its own.
    for (const { version } of rows) assert.match(version, language === 'go' ? /^$/ : /^[45]\.\d\.\d$/);
    await f.close(consumer);
    await until('the consumer to leave the list', async () => (await list()).every(({ kind }) => kind === 'producer'), 500);
  });
};
