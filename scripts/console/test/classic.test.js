// How the console shows classic clients.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const net = require('node:net');

const { fixture } = require('../lib/fixture');

const { cluster, test } = fixture();

/** Makes one request, which must succeed, and leaves its connection open. */
async function classic(code, extFields, body = '') {
  const header = JSON.stringify({ code, opaque: 1, flag: 0, language: 'JAVA', version: 0, extFields });
  const frame = Buffer.from(`00000000${header}${body}`);
  frame.writeUInt32BE(frame.length - 4, 0);
  frame.writeUInt32BE(header.length, 4);
  const [host, port] = cluster.nodes[0].address.split(':');
  const socket = net.connect(Number(port), host).unref().on('error', () => {});
  const replied = new Promise((resolve) => socket.on('data', (data) => /"flag":1\b/.test(String(data)) && resolve(String(data))));
  await once(socket, 'connect');
  socket.write(frame);
  assert.match(await replied, /"code":0\b/);
}

const heartbeat = (clientID, subString) => classic(34, {}, JSON.stringify({
  clientID,
  consumerDataSet: [{ groupName: 'billing', consumeType: 'CONSUME_PASSIVELY', messageModel: 'CLUSTERING', subscriptionDataSet: [{ topic: 'orders', subString }] }],
}));

test('classic consumers, their conflicts, and what they have pulled are shown', async (tab, admin) => {
  await admin.send('orders', [{ id: 'pulled', queue: 3, flag: 7 }]);
  await heartbeat('host@1', '*');
  await classic(11, { consumerGroup: 'billing', topic: 'orders', queueId: '3', queueOffset: '0', maxMsgNums: '1', sysFlag: '0' });
  await heartbeat('host@2', 'paid');

  await tab.visit('search?q=pulled');
  await tab.shows('A classic consumer has pulled it from queue 3');
  assert.equal(await tab.value('Flag'), '7');
  await tab.visit('topics/orders');
  assert.equal(await tab.value('Queues for classic clients'), '16');
  await tab.visit('groups/billing');
  await tab.shows(/host@1\s*push.*orders.*host@2\s*push.*orders paid/s, tab.card('Classic consumers'));
  await tab.shows(/set up wrongly.*filter topic "orders" differently/);

  const half = { producerGroup: 'shop', topic: 'orders', queueId: '0', sysFlag: '4', bornTimestamp: '1', flag: '0' };
  await classic(10, { ...half, properties: 'UNIQ_KEY\x01half\x02TRAN_MSG\x01true\x02PGROUP\x01shop' }, 'half');
  await tab.visit('transactions');
  assert.match((await tab.column('Producer'))[0], /^\S+ in group shop$/);
});
