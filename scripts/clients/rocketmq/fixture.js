// A fixture on the RocketMQ cluster that run.sh starts. It creates the topic and the group that Ferry's flags
// describe, and supports none of Ferry's other commands.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');

const { Fixture } = require('../lib/fixture');
const { sleep } = require('../lib/wait');

const { ROCKETMQ_PROXY, ROCKETMQ_ADMIN } = process.env;
if (!ROCKETMQ_PROXY || !ROCKETMQ_ADMIN) throw new Error('no RocketMQ cluster: run this through rocketmq/run.sh');

const TIMEOUT_MS = 60_000;
const ACKS_LAND_MS = 3000;

/** Ends a scenario at a step that only Ferry can take. */
class NeedsFerry extends Error {}

const cluster = {
  folder: fs.mkdtempSync(path.join(os.tmpdir(), 'clients-')),
  /** @param {string[]} command */
  ferry: (...command) => Promise.reject(new NeedsFerry(`ferry ${command.slice(0, 2).join(' ')}`)),
  /** @param {string} kind */
  describe: (kind) => cluster.ferry(kind, 'describe'),
  /** @param {import('../lib/driver').Options} options */
  withCredentials: async (options) => options,
};

/**
 * @param {string} resource
 * @param {object} settings
 */
async function put(resource, settings = {}) {
  const response = await fetch(`${ROCKETMQ_ADMIN}/${resource}`, { method: 'PUT', body: JSON.stringify(settings) });
  if (!response.ok) throw new Error(`create ${resource}: ${await response.text()}`);
}

/**
 * RocketMQ's settings for the flags of `ferry group create`.
 * @param {string[]} args
 * @param {string} [liteParent] which RocketMQ needs even where Ferry does not
 */
function groupSettings(args, liteParent) {
  const { values: { fifo, exclusive, backoff, 'max-attempts': attempts } } = parseArgs({
    args,
    options: {
      'fifo': { type: 'boolean' },
      'exclusive': { type: 'boolean' },
      'backoff': { type: 'string' },
      'max-attempts': { type: 'string' },
      'lite-parent': { type: 'string' },
    },
  });
  /** @param {string} step */
  const milliseconds = (step) => parseInt(step) * (step.endsWith('ms') ? 1 : 1000);
  return {
    consumeMessageOrderly: fifo || liteParent !== undefined,
    retryMaxTimes: attempts && Number(attempts) - 1,
    groupRetryPolicy: backoff && { type: 'CUSTOMIZED', customizedRetryPolicy: { next: backoff.split(',').map(milliseconds) } },
    attributes: liteParent && { '+lite.bind.topic': liteParent, '+lite.sub.model': exclusive ? 'Exclusive' : 'Shared' },
  };
}

class RocketMQFixture extends Fixture {
  /** @param {import('../lib/driver').Driver} driver */
  constructor(driver) {
    super(/** @type {any} */ (cluster), driver, { endpoints: String(ROCKETMQ_PROXY), timeout: TIMEOUT_MS });
    // Every test file uses the same cluster.
    this.name += `-${process.pid}`;
  }

  /**
   * @param {string} type
   * @param {string[]} flags
   */
  async create(type, ...flags) {
    await put(`topics/${this.name}?type=${type.toUpperCase()}`);
    await put(`groups/${this.name}`, groupSettings(flags, type === 'lite' ? this.name : undefined));
    return this.open('producer', { handler: () => 'unknown' });
  }

  /** Only pauses: the backlog is not checked. */
  async drained() {
    await sleep(ACKS_LAND_MS);
  }
}

module.exports = { NeedsFerry, RocketMQFixture, folder: cluster.folder };
