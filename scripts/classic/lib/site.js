// What the scenarios run against: three Ferry nodes, secured or not, and split or not. lib/rocketmq.js has the other kind of site.
const { Cluster } = require('../../clients/lib/cluster');
const { SecuredCluster } = require('../../clients/lib/secured');
const { sleep, until } = require('../../clients/lib/wait');

/** @typedef {import('./options').Options} Options */

const TRACE_TOPIC = 'RMQ_SYS_TRACE_TOPIC';

class Site {
  isFerry = true;
  /** The broker name of the queues that consumers read. */
  broker = 'ferry';
  /** @type {Partial<Options>} for every classic client */
  defaults = {};
  /** @type {Promise<{ name: string, backlog: number }[]> | undefined} */
  #listing;
  /** @type {Map<string, Promise<unknown>>} */
  #topics = new Map();

  /** @param {{ split?: boolean }} options a split site has two shards, and each topic that it provides is on both */
  constructor({ split = false } = {}, cluster = new Cluster()) {
    this.split = split;
    this.cluster = cluster;
    this.folder = cluster.folder;
  }

  async start() {
    await this.cluster.grow(3);
    await this.cluster.ferry('cluster', 'set', 'txn-check-after=2s', 'txn-check-every=5s');
    if (this.split) await this.cluster.ferry('shard', 'add');
  }

  stop() {
    return this.cluster.stop();
  }

  /** Every node, as a classic client's list of name servers. */
  get nameServers() {
    return this.cluster.nodes.map(({ address }) => address).join(';');
  }

  /** Where a gRPC client connects. */
  get accessPoint() {
    return this.cluster.nodes[1].address;
  }

  /**
   * Makes sure that a topic can be used. Ferry would create it on first use, on one shard.
   * @type {(topic: string) => Promise<void>}
   */
  async provide(topic) {
    if (!this.split || topic.includes('%DLQ%')) return;
    // Its 8 queues on each shard make the usual 16.
    if (!this.#topics.has(topic)) this.#topics.set(topic, this.cluster.ferry('topic', 'create', topic, '--shards', '2', '--queues', '8'));
    await this.#topics.get(topic);
  }

  /**
   * Lets the group of this name pop the topic of this name. Ferry lets any.
   * @type {(name: string) => Promise<void>}
   */
  async allowPop() {}

  /**
   * Returns the TLS setting and the credentials that a client needs.
   * @type {(options: Options) => Promise<Partial<Options>>}
   */
  async credentials() {
    return {};
  }

  /**
   * Waits until the group has finished every message.
   * @param {string} group
   */
  async drained(group) {
    await until(`${group} to have no backlog`, async () => (await this.#groups()).find(({ name }) => name === group)?.backlog === 0);
  }

  /** Lists the groups, as of some time after the call. Each listing starts a process, so callers share them. */
  #groups() {
    this.#listing ??= sleep(500).then(() => {
      this.#listing = undefined;
      return this.cluster.ferry('group', 'list');
    });
    return this.#listing;
  }
}

/** Gives each client a user with the least that it should need. */
class SecuredSite extends Site {
  /** @type {Map<string, Promise<Partial<Options>>>} */
  #users = new Map();

  /** @param {{ split?: boolean }} options */
  constructor(options = {}) {
    super(options, new SecuredCluster());
  }

  /**
   * Fixtures are named CLIENT-NUMBER, so those of one client share their users.
   * @param {Options} options
   */
  credentials({ kind, topic, group, trace, namespace, namespaceV2 }) {
    const prefix = namespace ?? namespaceV2;
    const [topics, groups] = [topic, group].map((name) => `${prefix ? `${prefix}%` : ''}${name.replace(/-.*/, '-*')}`);
    const grant = kind === 'producer' ? ['send', topics] : ['consume', topics, '--group', groups];
    return this.user(grant, ...trace ? [['send', TRACE_TOPIC]] : []);
  }

  /**
   * Returns the credentials of a user with these grants, and adds it if it is new.
   * @param {string[][]} grants each as `ferry user grant` takes it
   */
  user(...grants) {
    const add = async (/** @type {string} */ accessKey) => {
      const [{ secret }] = await this.cluster.ferry('user', 'add', accessKey);
      for (const grant of grants) await this.cluster.ferry('user', 'grant', accessKey, ...grant);
      return { tls: true, accessKey, secret };
    };
    const user = this.#users.get(grants.join()) ?? add(`user-${this.#users.size}`);
    this.#users.set(grants.join(), user);
    return user;
  }
}

module.exports = { SecuredSite, Site, TRACE_TOPIC };
