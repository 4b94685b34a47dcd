// A cluster of real processes, formed and inspected with the command line, and
// the official clients connected to it.
const assert = require('node:assert/strict');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { format, promisify } = require('node:util');

const { Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');

const { FERRY, Node } = require('./node');
const { until } = require('./wait');

// The push consumer opens a log under the home folder even when it is given a logger.
process.env.HOME = os.tmpdir();

class Cluster {
  /** @type {Node[]} */
  nodes = [];
  secured = false;
  folder = fs.mkdtempSync(path.join(os.tmpdir(), 'cluster-'));
  /** @type {{ shutdown(): Promise<void> }[]} */
  #clients = [];
  #flags;

  /** @param {string[]} flags more flags for every `ferry serve` */
  constructor(flags = []) {
    this.#flags = flags;
  }

  /**
   * Starts nodes until there are size. The first makes the cluster; the rest join.
   * @param {number} size
   */
  async grow(size) {
    while (this.nodes.length < size) {
      const node = await this.newNode(`n${this.nodes.length + 1}`);
      this.nodes.push(node);
      await node.start();
      await (this.nodes.length === 1 ? this.ferry('cluster', 'init') : this.ferry('cluster', 'join', node.address));
      await node.ready();
    }
  }

  /** @param {string} name */
  newNode(name) {
    return Node.create(this.folder, name, this.#flags);
  }

  /**
   * Adds the TLS setting and credentials that this cluster needs to a client's options.
   * @param {import('./driver').Options} options
   * @returns {Promise<import('./driver').Options>}
   */
  async withCredentials(options) {
    return options;
  }

  /**
   * Runs a command, which must succeed, and returns the objects that it prints.
   * @param {string[]} command
   * @returns {Promise<any[]>}
   */
  async ferry(...command) {
    const servers = this.nodes.map((node) => node.address).join(',');
    const { stdout } = await promisify(execFile)(FERRY, [...command, '--server', servers, '--json'], { timeout: 120_000 });
    return stdout.split('\n').filter(Boolean).map((line) => JSON.parse(line));
  }

  /**
   * @param {'topic' | 'group'} kind
   * @param {string} name
   */
  async describe(kind, name) {
    return (await this.ferry(kind, 'describe', name))[0];
  }

  leader() {
    return until('a leader', async () => {
      const [status] = await this.ferry('cluster', 'status');
      return this.nodes.find((node) => node.name === status.leader);
    });
  }

  async follower() {
    const leader = await this.leader();
    return this.nodes.filter((node) => node !== leader)[0];
  }

  /** Checks that every node votes and that all hold the same state. */
  async verify() {
    await Promise.all(this.nodes.map((node) => node.ready()));
    await until('every node to vote', async () => {
      /** @type {{ nodes: { role: string }[] }[]} */
      const [status] = await this.ferry('cluster', 'status');
      return status.nodes.filter(({ role }) => role === 'leader' || role === 'follower').length === this.nodes.length;
    });
    /** @type {{ ok: boolean, replicas: { hash: string }[] }[]} */
    const [verdict] = await this.ferry('cluster', 'verify');
    assert.equal(verdict.ok, true);
    // `cluster verify` skips a replica that it cannot reach.
    assert.equal(verdict.replicas.filter(({ hash }) => hash).length, this.nodes.length, JSON.stringify(verdict));
  }

  /**
   * @param {string} endpoints the access point
   * @param {string[]} topics
   * @param {Partial<import('rocketmq-client-nodejs').ProducerOptions>} options
   */
  producer(endpoints, topics, options = {}) {
    return this.#started(new Producer({ ...this.#options(endpoints), topics, ...options }));
  }

  /**
   * @param {string} endpoints the access point
   * @param {string} consumerGroup
   * @param {string} topic
   * @param {Partial<import('rocketmq-client-nodejs').SimpleConsumerOptions>} options
   */
  consumer(endpoints, consumerGroup, topic, options = {}) {
    const subscriptions = new Map([[topic, '*']]);
    return this.#started(new SimpleConsumer({ ...this.#options(endpoints), consumerGroup, subscriptions, awaitDuration: 500, ...options }));
  }

  /**
   * @param {string} endpoints the access point
   * @param {string} consumerGroup
   * @param {string} topic
   * @param {import('rocketmq-client-nodejs').MessageListener} messageListener
   */
  pushConsumer(endpoints, consumerGroup, topic, messageListener) {
    const subscriptions = new Map([[topic, '*']]);
    return this.#started(new PushConsumer({ ...this.#options(endpoints), consumerGroup, subscriptions, messageListener }));
  }

  /** Shuts down the clients made so far. */
  async closeClients() {
    await Promise.all(this.#clients.splice(0).map((client) => client.shutdown()));
  }

  /** Stops everything and deletes the data, but leaves the logs. */
  async stop() {
    const results = [
      ...await Promise.allSettled([this.closeClients()]),
      ...await Promise.allSettled(this.nodes.map((node) => node.stop())),
    ];
    for (const node of this.nodes) fs.rmSync(node.data, { recursive: true, force: true });
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** @param {string} endpoints */
  #options(endpoints) {
    /** @param {unknown[]} parts */
    const write = (...parts) =>
      fs.appendFileSync(path.join(this.folder, 'clients.log'), `${new Date().toISOString()} ${format(...parts)}\n`);
    return { endpoints, namespace: '', logger: { info() {}, warn: write, error: write } };
  }

  /**
   * @template {{ startup(): Promise<void>, shutdown(): Promise<void> }} Client
   * @param {Client} client
   */
  async #started(client) {
    let started = false;
    await Promise.all([client.startup().finally(() => (started = true)), until('a client to start', () => started)]);
    this.#clients.push(client);
    return client;
  }
}

module.exports = { Cluster };
