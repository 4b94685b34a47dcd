const { until } = require('../../clients/lib/wait');
const { TRACE_TOPIC } = require('../lib/site');

module.exports = (scenario) => {
  scenario('a traced message leaves records of its send and its consumption', async (f) => {
    const reader = await f.open('push', { topic: TRACE_TOPIC, group: `${f.name}-reader`, from: 'first' });
    const [producer, consumer] = [await f.open('producer', { trace: true }), await f.open('push', { trace: true })];
    const { id } = await producer.send('traced');
    await consumer.called(1);

    // A body holds records that end with byte 2, whose fields end with byte 1. The first is the kind.
    const kinds = () => reader.seen.flatMap(({ body }) => body.split('\x02')).map((record) => record.split('\x01'))
      .filter((fields) => fields.includes(id)).map(([kind]) => kind);
    for (const kind of ['Pub', 'SubBefore', 'SubAfter']) await until(`a ${kind} record of ${id}`, () => kinds().includes(kind));
  });
};
