// The RocketMQ cluster that rocketmq.sh starts, as a site for the scenarios.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const { sleep } = require('../../clients/lib/wait');

const { mqadmin } = require('./mqadmin');

/** A push consumer commits every 5 s, the first time after 10. */
const COMMITS_LAND_MS = 11_000;

class RocketMQSite {
  isFerry = false;
  broker = 'broker';
  /** On the default, a new group skips what is sent to an empty queue between its asking for a position and for the end. */
  defaults = { from: 'first' };
  folder = fs.mkdtempSync(path.join(os.tmpdir(), 'clients-'));
  /** The cluster has its network namespace to itself, so its ports are fixed. */
  nameServers = '127.0.0.1:9876';
  accessPoint = String(process.env.ROCKETMQ_PROXY);

  async start() {
    if (!process.env.ROCKETMQ_ADMIN) throw new Error('no RocketMQ cluster: run this through rocketmq.sh');
  }

  async stop() {}

  /**
   * RocketMQ makes a topic on its first send, which is too late for a consumer that starts before it.
   * @param {string} topic
   */
  async provide(topic) {
    const response = await fetch(`${process.env.ROCKETMQ_ADMIN}/topics/${encodeURIComponent(topic)}?type=MIXED`, { method: 'PUT' });
    if (!response.ok) throw new Error(`create ${topic}: ${await response.text()}`);
  }

  /** @param {string} name */
  async allowPop(name) {
    const printed = await mqadmin(this, 'setConsumeMode', '-c', 'DefaultCluster', '-t', name, '-g', name, '-m', 'POP', '-q', '8');
    if (!printed.includes('success')) throw new Error(printed);
  }

  async credentials() {
    return {};
  }

  /** Only pauses: the backlog is not checked. */
  async drained() {
    await sleep(COMMITS_LAND_MS);
  }
}

module.exports = { RocketMQSite };
