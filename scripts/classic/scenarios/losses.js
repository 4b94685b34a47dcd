// Mistakes and operations by which RocketMQ's consumers can lose messages, or stall.
const assert = require('node:assert/strict');

const { until } = require('../../clients/lib/wait');
const { bodies, heard, numbered, sendAll, settled } = require('../lib/fixture');

module.exports = (scenario, client, site) => {
  const [RED, BLUE] = [numbered('red', 32), numbered('blue', 32)];

  scenario(`members that differ in tags lose ${site.isFerry ? 'nothing' : 'messages'}`, async (f) => {
    const producer = await f.open('producer');
    const red = await f.open('push', { tags: 'red' });
    await settled(producer, [red], { tag: 'red' });
    const blue = await f.open('push', { tags: 'blue' });
    await settled(producer, [blue], { tag: 'blue' });
    await sendAll(producer, RED, { tag: 'red' });
    await sendAll(producer, BLUE, { tag: 'blue' });
    // These are due after each member has read its queues to the end, and committed.
    await sendAll(producer, numbered('probe late', 16), { tag: 'blue', delayLevel: 3 });
    await until('the late probes', () => blue.seen.some(({ body }) => body.startsWith('probe late')));
    await f.close(red, blue);

    const both = await f.open('push', { tags: 'red || blue' });
    await settled(producer, [both], { tag: 'red' });
    await f.drained();
    const got = new Set(bodies([red, blue, both].flatMap(({ seen }) => seen)));
    const lost = [...RED, ...BLUE].filter((body) => !got.has(body));
    if (site.isFerry) assert.deepEqual(lost, []);
    else assert.notDeepEqual(lost, []);
  }, { slow: true });

  if (!site.isFerry) return;

  scenario('members that differ in topics each read all of their own', async (f) => {
    const topics = [f.name, `${f.name}-other`];
    const producers = await Promise.all(topics.map((topic) => f.open('producer', { topic })));
    const members = await Promise.all(topics.map((topic) => f.open('push', { topic })));
    await Promise.all(members.map((member, index) => settled(producers[index], [member])));
    await Promise.all([sendAll(producers[0], RED), sendAll(producers[1], BLUE)]);
    await Promise.all([heard([members[0]], RED), heard([members[1]], BLUE)]);
    await f.drained();
  }, { slow: true });

  scenario('members with the same client id leave no queue unread', async (f) => {
    const producer = await f.open('producer');
    const process = f.ownProcess();
    const twins = [await f.open('push', { instance: f.name }), await f.open('push', { instance: f.name }, process)];
    await sendAll(producer, RED);
    await heard(twins, RED);
    await f.drained();
    // The id stays in the group while either has it.
    await f.kill(process);
    await sendAll(producer, BLUE);
    await heard([twins[0]], BLUE);
    await f.drained();
  }, { slow: true });

  scenario('a group reset moves a running consumer back, and forward', async (f) => {
    const producer = await f.open('producer');
    const consumer = await f.open('push', { handler: ({ body }) => (body.startsWith('blue') ? 'failure' : 'success'), retryLevel: 18 });
    await sendAll(producer, RED);
    await heard([consumer], RED);
    await f.drained();

    consumer.seen.length = 0;
    await f.ferry('group', 'reset', f.name, '--topic', f.name, '--to', 'earliest');
    await heard([consumer], RED);
    await f.drained();

    // These now wait two hours for their retry.
    await sendAll(producer, BLUE);
    await heard([consumer], BLUE);
    await f.ferry('group', 'reset', f.name, '--topic', f.name, '--to', 'latest');
    await sendAll(producer, numbered('green', 32));
    await heard([consumer], numbered('green', 32));
    await f.drained();
  }, { slow: true });
};
