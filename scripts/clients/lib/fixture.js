// One test's fixture in a shared cluster: a topic and a group of the same name, and clients of one language.
const { until } = require('./wait');

/** @typedef {import('./driver').Driver} Driver */
/** @typedef {import('./driver').Options} Options */

let fixtures = 0;

class Fixture {
  /** How many shards its topic has. */
  static shards = 1;
  #common;

  /**
   * @param {import('./cluster').Cluster} cluster
   * @param {Driver} driver
   * @param {Pick<Options, 'endpoints' | 'timeout'>} common for each of its clients
   */
  constructor(cluster, driver, common) {
    this.cluster = cluster;
    this.name = `${driver.name}-${fixtures++}`;
    this.driver = driver;
    this.shards = new.target.shards;
    this.#common = common;
  }

  /**
   * Returns the shard of each of the topic's messages, by its id.
   * @returns {Promise<Map<string, number>>}
   */
  async shardsById() {
    const messages = await this.cluster.ferry('message', 'list', this.name);
    return new Map(messages.map(({ message_id: id, shard }) => [id, shard ?? 0]));
  }

  /**
   * Creates the topic and the group, and returns a producer.
   * @param {string} type the topic's
   * @param {string[]} flags for `ferry group create`
   */
  async create(type, ...flags) {
    await this.cluster.ferry('topic', 'create', this.name, '--type', type, ...this.shards > 1 ? ['--shards', `${this.shards}`] : []);
    await this.cluster.ferry('group', 'create', this.name, ...flags);
    return this.open('producer', { handler: () => 'unknown' });
  }

  /**
   * @param {Options['kind']} kind
   * @param {Partial<Options>} options
   * @param {Driver} driver
   */
  async open(kind, options = {}, driver = this.driver) {
    return driver.open(await this.cluster.withCredentials({ kind, topic: this.name, group: this.name, ...this.#common, ...options }));
  }

  /** Waits until the group has finished every message. */
  async drained(group = this.name) {
    // Each check starts a process, so poll slowly.
    await until(`${group} to have no backlog`, async () => (await this.cluster.describe('group', group)).backlog === 0, 500);
  }

  /** Waits until the group has a dead letter, and returns all that it has. */
  deadLetters() {
    return until(`a dead letter of ${this.name}`, async () => {
      const letters = await this.cluster.ferry('dlq', 'list', this.name);
      return letters.length > 0 ? letters : undefined;
    }, 500);
  }
}

/** A fixture that relies on auto-creation for its topic, and for its group unless that has settings. */
class DefaultFixture extends Fixture {
  /**
   * @param {string} _type
   * @param {string[]} flags
   */
  async create(_type, ...flags) {
    if (flags.length > 0) await this.cluster.ferry('group', 'create', this.name, ...flags);
    return this.open('producer', { handler: () => 'unknown' });
  }
}

/** A fixture whose topic is spread over two shards. */
class ShardedFixture extends Fixture {
  static shards = 2;
}

/** @param {{ body: string }[]} messages */
function bodies(messages) {
  return messages.map(({ body }) => body);
}

/**
 * Each delivery as "body#attempt".
 * @param {{ body: string, attempt: number }[]} messages
 */
function attempts(messages) {
  return messages.map(({ body, attempt }) => `${body}#${attempt}`);
}

module.exports = { DefaultFixture, Fixture, ShardedFixture, attempts, bodies };
