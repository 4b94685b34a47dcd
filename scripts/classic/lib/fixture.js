// One scenario's share of a site: a topic and a group of the same name, and the clients that it opens.
const { Driver } = require('../../clients/lib/driver');
const { until } = require('../../clients/lib/wait');

const { GO, GRPC } = require('./clients');

/** @typedef {import('./options').Options} Options */
/** @typedef {import('./options').Delivery} Delivery */
/** @typedef {import('../../clients/lib/driver').Client} Client */

/** The driver processes of a site, each started when first needed. */
class Drivers {
  /** @type {Map<string, Driver>} */
  #running = new Map();
  #folder;
  /** @type {Promise<unknown>} */
  #turn = Promise.resolve();

  /** @param {string} folder takes their logs */
  constructor(folder) {
    this.#folder = folder;
  }

  /**
   * @param {Pick<import('./clients').Classic, 'name' | 'command'>} client
   * @param {string} process tells apart several processes of one client
   */
  of(client, process = '') {
    const driver = this.#running.get(client.name + process) ?? new Driver(client, this.#folder);
    this.#running.set(client.name + process, driver);
    return driver;
  }

  /**
   * Runs work after all that was given before it. Starting a client takes most of the CPU that the scenarios use, so
   * starting one at a time paces them to the machine, and leaves the others time to meet their timeouts.
   * @template T
   * @param {() => Promise<T>} work
   */
  inTurn(work) {
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done;
  }

  async kill() {
    await Promise.all([...this.#running.values()].map((driver) => driver.kill()));
  }
}

let fixtures = 0;
/** @type {WeakMap<Driver, Promise<void>>} */
const warm = new WeakMap();

class Fixture {
  /** @type {Map<Client, Driver>} */
  #open = new Map();
  /** @type {Set<Driver>} */
  #killed = new Set();

  /**
   * @param {import('./site').Site} site
   * @param {Drivers} drivers
   * @param {import('./clients').Classic} client
   */
  constructor(site, drivers, client) {
    this.site = site;
    this.drivers = drivers;
    this.client = client;
    this.name = `${client.name}-${fixtures++}`;
  }

  /**
   * Starts a classic client, by default of the fixture's topic and group.
   * @param {Options['kind']} kind
   * @param {Partial<Options>} options
   */
  async open(kind, options = {}, driver = this.drivers.of(this.client)) {
    const all = { kind, endpoints: this.site.nameServers, topic: this.name, group: this.name, ...this.site.defaults, ...options };
    if (driver.name !== GO.name && !warm.has(driver)) warm.set(driver, this.#warmUp(driver));
    await warm.get(driver);
    return this.#start(driver, all);
  }

  /**
   * Starts an official gRPC client.
   * @param {import('../../clients/lib/driver').Options['kind']} kind
   * @param {Partial<import('../../clients/lib/driver').Options>} options
   */
  grpc(kind, options = {}) {
    return this.#start(this.drivers.of(GRPC), { kind, endpoints: this.site.accessPoint, topic: this.name, group: this.name, ...options });
  }

  /** Starts a process of this client that only this scenario uses, and so may kill. */
  ownProcess() {
    return this.drivers.of(this.client, this.name);
  }

  /** @param {Driver} driver */
  async kill(driver) {
    this.#killed.add(driver);
    await driver.kill();
  }

  /** @param {string[]} command */
  ferry(...command) {
    return this.site.cluster.ferry(...command);
  }

  /** Waits until the group has finished every message. */
  drained(group = this.name) {
    return this.site.drained(group);
  }

  /** Starts a classic consumer of the group's dead letters. */
  async deadLetters() {
    const topic = `%DLQ%${this.name}`;
    await this.site.provide(topic);
    return this.open('push', { topic, group: `${this.name}-undertaker`, from: 'first' });
  }

  /** @param {Client[]} clients by default, all that are open */
  async close(...clients) {
    await Promise.all((clients.length > 0 ? clients : [...this.#open.keys()]).map(async (client) => {
      const driver = this.#open.get(client);
      this.#open.delete(client);
      if (driver && !this.#killed.has(driver)) await client.close();
    }));
  }

  /**
   * Sends from a new JVM until that succeeds. On a busy machine, loading its classes can take more than a call's 3 s.
   * @param {Driver} driver
   */
  async #warmUp(driver) {
    const name = `${this.name}-warm`;
    await this.site.provide(name);
    const producer = await this.#start(driver, { kind: 'producer', endpoints: this.site.nameServers, topic: name, group: name });
    let failure = '';
    await this.drivers.inTurn(() => until('a first send', () => producer.send('probe').catch((error) => void (failure = error.message))))
      .catch((error) => Promise.reject(new Error(`${error.message}: ${failure}`)));
    await this.close(producer);
  }

  /**
   * @param {Driver} driver
   * @param {any} options
   */
  async #start(driver, options) {
    const credentials = await this.site.credentials(options);
    const client = await this.drivers.inTurn(() => driver.open({ ...credentials, ...options }));
    this.#open.set(client, driver);
    return client;
  }
}

/**
 * Sends each body in turn, and returns the receipts.
 * @param {Client} producer
 * @param {string[]} all
 * @param {object} more
 */
async function sendAll(producer, all, more = {}) {
  const receipts = [];
  for (const body of all) receipts.push(await producer.send(body, more));
  return receipts;
}

/**
 * Polls a pull consumer until it has at least count messages.
 * @param {Client} consumer
 * @param {number} count
 */
async function poll(consumer, count) {
  /** @type {Delivery[]} */
  const messages = [];
  await until(`${count} messages of ${consumer.topic}`, async () => messages.push(...await consumer.call('poll')) >= count);
  return messages;
}

/**
 * Waits until the listeners, between them, have been called with each of these bodies.
 * @param {Client[]} consumers
 * @param {string[]} wanted
 */
async function heard(consumers, wanted) {
  const missing = () => {
    const seen = new Set(consumers.flatMap((consumer) => consumer.seen.map(({ body }) => body)));
    return wanted.filter((body) => !seen.has(body));
  };
  await until(`messages of ${consumers[0].topic}`, () => missing().length === 0).catch((error) => {
    throw new Error(`${error.message}: ${missing().length} of ${wanted.length} never came, such as ${missing().slice(0, 8)}`);
  });
}

/**
 * Sends probes until each consumer has had one, which shows that they have shared out the queues.
 * @param {Client} producer
 * @param {Client[]} consumers
 * @param {object} more
 */
async function settled(producer, consumers, more = {}) {
  const marks = consumers.map(({ seen }) => seen.length);
  let probes = 0;
  await until(`every consumer of ${producer.topic} to get a message`, async () => {
    await producer.send(`probe ${probes++}`, more);
    return consumers.every(({ seen }, index) => seen.length > marks[index]);
  }, 200);
}

/** @type {(prefix: string, count: number) => string[]} */
const numbered = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix} ${String(index).padStart(3, '0')}`);

/**
 * The messages' bodies, without the probes.
 * @param {{ body: string }[]} messages
 */
const bodies = (messages) => messages.map(({ body }) => body).filter((body) => !body.startsWith('probe '));

/** @param {{ body: string }[]} messages */
const sorted = (messages) => bodies(messages).sort();

module.exports = { Drivers, Fixture, bodies, heard, numbered, poll, sendAll, settled, sorted };
