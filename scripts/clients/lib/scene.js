// One test's corner of a shared cluster: a topic and a group of the same name,
// and clients of one language on them.
const { until } = require('./wait');

/** @typedef {import('./driver').Driver} Driver */
/** @typedef {import('./driver').Options} Options */

let scenes = 0;

class Scene {
  #common;

  /**
   * @param {import('./cluster').Cluster} cluster
   * @param {Driver} driver
   * @param {Pick<Options, 'endpoints' | 'timeout'>} common for each of its clients
   */
  constructor(cluster, driver, common) {
    this.cluster = cluster;
    this.name = `${driver.name}-${scenes++}`;
    this.driver = driver;
    this.#common = common;
  }

  /**
   * Creates the topic and the group, and returns a producer.
   * @param {string} type the topic's
   * @param {string[]} flags for `ferry group create`
   */
  async create(type, ...flags) {
    await this.cluster.ferry('topic', 'create', this.name, '--type', type);
    await this.cluster.ferry('group', 'create', this.name, ...flags);
    return this.open('producer', { handler: () => 'unknown' });
  }

  /**
   * @param {Options['kind']} kind
   * @param {Partial<Options>} options
   * @param {Driver} driver
   */
  async open(kind, options = {}, driver = this.driver) {
    return driver.open(await this.cluster.admitted({ kind, topic: this.name, group: this.name, ...this.#common, ...options }));
  }

  /** Waits until the group has finished every message. */
  async drained(group = this.name) {
    // Each look is a process, so these are paced.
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

/** A scene that leaves its topic to be made on first use, and its group too unless that has settings. */
class DefaultScene extends Scene {
  /**
   * @param {string} _type
   * @param {string[]} flags
   */
  async create(_type, ...flags) {
    if (flags.length > 0) await this.cluster.ferry('group', 'create', this.name, ...flags);
    return this.open('producer', { handler: () => 'unknown' });
  }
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

module.exports = { DefaultScene, Scene, attempts, bodies };
