// RocketMQ's own command line, in both versions, on three nodes. It exits 0 even when it fails, so these check its text.
// The newer one works on a topic of two shards.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const { after, before, describe, test } = require('node:test');

const { until } = require('../../clients/lib/wait');
const { JAVA5 } = require('../lib/clients');
const { Drivers, Fixture, heard } = require('../lib/fixture');
const { startShell } = require('../lib/shell');
const { Site } = require('../lib/site');

const CLUSTER = ['-c', 'DefaultCluster'];

/** @type {(text: string, row: RegExp) => number} */
const rows = (text, row) => text.split('\n').filter((line) => row.test(line)).length;

/** Sends a message that was born five hours ago, which no client can. */
async function sendOld(address, topic) {
  const extFields = { producerGroup: 'old', topic, queueId: '0', sysFlag: '0', flag: '0', bornTimestamp: `${Date.now() - 5 * 3_600_000}` };
  const header = JSON.stringify({ code: 10, opaque: 1, flag: 0, language: 'JAVA', version: 0, extFields });
  const frame = Buffer.from(`00000000${header}old`);
  frame.writeUInt32BE(frame.length - 4, 0);
  frame.writeUInt32BE(header.length, 4);
  const [host, port] = address.split(':');
  const socket = net.connect(Number(port), host);
  socket.write(frame);
  assert.match(String(await once(socket, 'data')), /"code":0\b/);
  socket.destroy();
}

describe('mqadmin', { concurrency: true }, () => {
  const sites = [new Site(), new Site({ split: true })];
  const drivers = new Drivers(sites[0].folder);
  before(() => Promise.all(sites.map((site) => site.start())));
  after(() => drivers.kill().then(() => Promise.all(sites.map((site) => site.stop()))));

  // The default delays make a message this old by its last attempt, and the client then acks it if it fails.
  test('a POP consumer dead-letters an old message at its own limit', async () => {
    const [site] = sites;
    const f = new Fixture(site, drivers, JAVA5);
    await sendOld(site.accessPoint, f.name);
    const consumer = await f.open('push', { pop: true, from: 'first', maxReconsumes: 0, handler: () => 'failure' });
    await until('the failure', () => consumer.seen.length > 0);
    await f.drained();
    assert.deepEqual(consumer.seen.map(({ body, reconsumes }) => [body, reconsumes]), [['old', 0]]);
    assert.deepEqual((await f.ferry('dlq', 'list', f.name)).map(({ body }) => body), ['old']);
    await f.close();
  });

  for (const [version, profile, v5] of [['4.9.8', 'mqadmin4', false], ['5.5.1', 'mqadmin', true]]) {
    test(version, async (t) => {
      const site = sites[Number(v5)];
      const shell = startShell(t, site, profile);
      const f = new Fixture(site, drivers, JAVA5);
      const [topic, group] = [['-t', f.name], ['-g', f.name]];
      const mqadmin = async (...command) => {
        const printed = await shell(...command);
        // It saves each body that it finds in a fixed folder.
        for (const [, file] of printed.matchAll(/^Message Body Path: +(.+)$/gm)) fs.rmSync(file);
        assert.doesNotMatch(printed, /Exception:|\[error\]/, command.join(' '));
        return printed;
      };

      assert.equal(rows(await mqadmin('clusterList'), /^DefaultCluster +ferry.* Ferry-/), 3);
      assert.match(await mqadmin('getBrokerConfig', ...CLUSTER), /maxMessageSize += +4194304/);
      await site.provide(f.name);
      await mqadmin('updateTopic', ...CLUSTER, ...topic, '-r', '2', '-w', '2', '-o', 'true', ...v5 ? ['-a', '+message.type=NORMAL'] : []);
      await mqadmin('updateSubGroup', ...CLUSTER, ...group, '-r', '3');
      if (v5) await mqadmin('setConsumeMode', ...CLUSTER, ...topic, ...group, '-m', 'POP');
      assert.match(await mqadmin('getConsumerConfig', ...group), /retryMaxTimes *= +3/);
      assert.match(await mqadmin('topicRoute', ...topic), /"readQueueNums":2/);

      const producer = await f.open('producer');
      const consumer = await f.open('push');
      const sent = await producer.send('first', { keys: ['order-1'] });
      await producer.send('second', { keys: ['order-1'] });
      await heard([consumer], ['first', 'second']);
      assert.equal(rows(await mqadmin('topicList'), new RegExp(`^(%RETRY%)?${f.name}$`)), 2);
      assert.equal(rows(await mqadmin('topicList', '-c'), new RegExp(`^DefaultCluster +${f.name} +${f.name}`)), 1);
      assert.equal(rows(await mqadmin('topicStatus', ...topic), /^ferry/), 2);
      const connections = await mqadmin('consumerConnection', ...group);
      assert.equal(rows(connections, /JAVA/), 1);
      const [clientId] = connections.match(/\S+@\S+/);
      // The consumer's own producer has sent a heartbeat by now. Any other may wait 30 s.
      assert.equal(rows(await mqadmin('producerConnection', '-g', 'CLIENT_INNER_PRODUCER', ...topic), new RegExp(clientId)), 1);
      assert.match(await mqadmin('consumerStatus', ...group, '-i', clientId), /maxReconsumeTimes/);
      await f.drained();

      assert.equal(rows(await mqadmin('queryMsgByKey', ...topic, '-k', 'order-1'), /^[0-9A-F]{32}/), 2);
      const consumed = new RegExp(`consumerGroup=${f.name}, trackType=CONSUMED,`);
      assert.match(await mqadmin('queryMsgByUniqueKey', ...topic, '-i', sent.id), consumed);
      if (v5) assert.match(await mqadmin('queryMsgById', ...topic, '-i', sent.offsetId), consumed);
      else assert.match(await shell('queryMsgById', '-i', sent.offsetId), /look it up by its unique key/);

      await f.close();
      const lag = async () => Number((await mqadmin('consumerProgress', ...group)).match(/Diff Total: (\d+)/)[1]);
      assert.equal(await lag(), 0);
      assert.equal(rows(await mqadmin('resetOffsetByTime', ...group, ...topic, '-s', '1'), /^ferry/), 2);
      assert.equal(await lag(), 2);
      assert.match(await mqadmin('consumerProgress'), new RegExp(`^${f.name} +0 +OFFLINE.* 2$`, 'm'));
      await mqadmin('skipAccumulatedMessage', ...group, ...topic);
      assert.equal(await lag(), 0);

      await mqadmin('updateTopic', ...CLUSTER, ...topic, '-r', '4', '-w', '4');
      assert.match(await shell('updateTopic', ...CLUSTER, ...topic, '-r', '2', '-w', '2'), /DESC: .*queues/);
      assert.match(await shell('getNamesrvConfig'), /Ferry does not serve request code 319/);
      assert.match(await shell('client', `${f.name}-client`),
        new RegExp(`^queues=6 found=1 offsets=0..1 earliest=true unique=body${v5 ? ' view=body$' : ''}`));

      await mqadmin('deleteSubGroup', ...CLUSTER, ...group);
      await mqadmin('deleteTopic', ...CLUSTER, ...topic);
      assert.equal(rows(await mqadmin('topicList'), new RegExp(`${f.name}$`)), 0);
    });
  }
});
