// An official client in a process of its own, driven from here. Each has a thin
// driver (driver.js, and the folders named for the others), so that one test serves
// all. They exchange JSON, an object a line:
//
//	{ call, op, client, ... }        to the driver, which runs calls concurrently
//	{ call, result | error }         its reply
//	{ question, client, message }    a listener or a transaction checker was called
//	{ question, answer }             what it is to return
//
// A driver exits when its input ends, so none outlives the tests.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');

const { WAIT_TIMEOUT_MS, sleep, until } = require('./wait');

/**
 * @typedef {object} Message Times are Unix milliseconds.
 * @property {string} body
 * @property {string} [id] Rust only: in place of one that the client makes up
 * @property {string} [tag]
 * @property {string[]} [keys]
 * @property {Record<string, string>} [properties]
 * @property {string} [messageGroup]
 * @property {string} [liteTopic]
 * @property {number} [due]
 * @property {number} [priority]
 *
 * @typedef {Message & { id: string, topic: string, attempt: number, at: number, receipt?: number }} Delivery
 *
 * A listener answers success, failure, or the milliseconds to suspend for. A
 * checker answers commit, rollback or unknown.
 * @typedef {(message: Delivery) => string | number | Promise<string | number>} Handler
 *
 * @typedef {object} Options
 * @property {'producer' | 'simple' | 'push' | 'lite-simple' | 'lite-push'} kind
 * @property {string} endpoints the access point
 * @property {string} topic
 * @property {string} [group]
 * @property {string} [namespace]
 * @property {number} [cache] Go only: the most messages that a push consumer holds
 * @property {string} [tags] a tag filter
 * @property {string} [sql] an SQL filter
 * @property {number} [timeout] for a request, in milliseconds, in place of the client's default
 * @property {boolean} [tls] in place of the client's default
 * @property {string} [accessKey]
 * @property {string} [secret]
 * @property {boolean} [skipSettings] does not wait for settings that the client itself would not wait for
 * @property {boolean} [preempted] Python only: its thread stalls until each route has arrived
 * @property {Handler} [handler]
 */

const HOUR = 3_600_000;
/**
 * A node allows 5 s for a handshake, which a busy process misses with dozens at once. So clients start one at a
 * time, each delaying the next by at most this.
 */
const START_STAGGER_MS = 250;

class Driver {
  /** @type {Client[]} */
  #clients = [];
  /** @type {Map<number, { resolve(result: any): void, reject(error: Error): void }>} */
  #waiting = new Map();
  #calls = 0;
  /** @type {Promise<unknown>} */
  #turn = Promise.resolve();
  #child;
  #exited;
  #home;

  /**
   * @param {Pick<import('./languages').Language, 'name' | 'command'>} language
   * @param {string} folder takes the logs
   */
  constructor(language, folder) {
    this.name = language.name;
    const home = fs.mkdtempSync(path.join(folder, `${language.name}-`));
    this.#home = home;
    const [program, ...args] = language.command('driver', home);
    const log = path.join(home, 'stderr.log');
    this.#child = spawn(program, args, { env: { ...process.env, HOME: home } });
    this.#child.stderr.pipe(fs.createWriteStream(log));
    // A write to a dead driver is reported below, as its exit.
    this.#child.stdin.on('error', () => {});
    readline.createInterface(this.#child.stdout).on('line', (line) => this.#read(JSON.parse(line)));
    this.#exited = once(this.#child, 'close').then(() => {
      for (const { reject } of this.#waiting.values()) reject(new Error(`the ${this.name} driver exited: see ${log}`));
    });
  }

  /**
   * Starts a client.
   * @param {Options} options
   */
  async open({ handler, ...options }) {
    const client = new Client(this, this.#clients.length, options.topic, handler);
    this.#clients.push(client);
    const turn = this.#turn;
    const opened = turn.then(() => client.call('open', options));
    this.#turn = turn.then(() => Promise.race([opened.catch(() => {}), sleep(START_STAGGER_MS)]));
    await opened;
    return client;
  }

  /**
   * @param {{ op: string, client: number }} request
   * @returns {Promise<any>}
   */
  call(request) {
    const call = this.#calls++;
    /** @type {NodeJS.Timeout} */
    let stuck;
    return new Promise((resolve, reject) => {
      stuck = setTimeout(() => reject(new Error(`${this.name} never finished ${JSON.stringify(request)}: see ${this.#home}`)), WAIT_TIMEOUT_MS);
      this.#waiting.set(call, { resolve, reject });
      this.#write({ call, ...request });
    }).finally(() => {
      clearTimeout(stuck);
      this.#waiting.delete(call);
    });
  }

  /** Returns the logs of all its clients. */
  logs() {
    const names = fs.readdirSync(this.#home, { recursive: true, encoding: 'utf8' }).filter((name) => name.endsWith('.log'));
    return names.map((name) => fs.readFileSync(path.join(this.#home, name), 'utf8')).join('');
  }

  /**
   * Pauses the process until work is done, as a busy machine may.
   * @param {() => Promise<void>} work
   */
  async pausedDuring(work) {
    this.#child.kill('SIGSTOP');
    await work().finally(() => this.#child.kill('SIGCONT'));
  }

  /** kill -9, with every client in the process. */
  async kill() {
    this.#child.kill('SIGKILL');
    await this.#exited;
  }

  /** @param {any} line */
  async #read({ call, result, error, question, client, message }) {
    if (question !== undefined) this.#write({ question, answer: await this.#clients[client].handle(message) });
    else if (error !== undefined) this.#waiting.get(call)?.reject(new Error(`${this.name}: ${error}`));
    else this.#waiting.get(call)?.resolve(result);
  }

  /** @param {object} line */
  #write(line) {
    this.#child.stdin.write(`${JSON.stringify(line)}\n`);
  }
}

/** A producer or a consumer of one topic, inside a driver. */
class Client {
  /**
   * What its listener or checker has been called with.
   * @type {Delivery[]}
   */
  seen = [];
  #driver;
  #number;
  #handler;

  /**
   * @param {Driver} driver
   * @param {number} number
   * @param {string} topic
   * @param {Handler} [handler]
   */
  constructor(driver, number, topic, handler = () => 'success') {
    this.#driver = driver;
    this.#number = number;
    this.topic = topic;
    this.#handler = handler;
  }

  /**
   * @param {string} op
   * @param {object} fields
   */
  call(op, fields = {}) {
    return this.#driver.call({ op, client: this.#number, ...fields });
  }

  /** @param {Delivery} message */
  handle(message) {
    message.at = Date.now();
    this.seen.push(message);
    return this.#handler(message);
  }

  /**
   * @param {string} body
   * @param {Partial<Message>} more
   * @returns {Promise<{ id: string, handle?: string }>}
   */
  send(body, more = {}) {
    return this.call('send', { topic: this.topic, body, ...more });
  }

  /**
   * Sends a half message.
   * @param {string} body
   * @param {Partial<Message>} more
   */
  async begin(body, more = {}) {
    const { id } = await this.call('send', { topic: this.topic, body, transactional: true, ...more });
    return { id, commit: () => this.call('commit', { id }), rollback: () => this.call('rollback', { id }) };
  }

  /**
   * @param {string} handle
   * @returns {Promise<string>} the message's id
   */
  recall(handle) {
    return this.call('recall', { topic: this.topic, handle });
  }

  /**
   * Polls once: for up to a second, or longer in Rust.
   * @returns {Promise<Delivery[]>}
   */
  async receive(count = 32, invisible = HOUR) {
    /** @type {Delivery[]} */
    const messages = await this.call('receive', { count, invisible });
    return messages.map((message) => ({ ...message, at: Date.now() }));
  }

  /**
   * Polls until it has count messages.
   * @param {number} count
   */
  async take(count, invisible = HOUR) {
    /** @type {Delivery[]} */
    const messages = [];
    await until(`${count} messages of ${this.topic}`, async () => messages.push(...await this.receive(count - messages.length, invisible)) === count);
    return messages;
  }

  /**
   * Waits until the listener or checker has been called count times.
   * @param {number} count
   */
  async called(count) {
    await until(`${count} calls for ${this.topic}`, () => this.seen.length >= count);
    return this.seen;
  }

  /** @param {Delivery} message */
  ack({ receipt }) {
    return this.call('ack', { receipt });
  }

  /**
   * @param {Delivery} message
   * @param {number} invisible
   */
  change({ receipt }, invisible) {
    return this.call('change', { receipt, invisible });
  }

  /**
   * @param {string} liteTopic
   * @param {'min' | 'max' | 'offset' | 'tail' | 'time'} [from]
   * @param {number} [value]
   */
  subscribe(liteTopic, from, value) {
    return this.call('subscribe', { liteTopic, from, value });
  }

  /** @param {string} liteTopic */
  unsubscribe(liteTopic) {
    return this.call('unsubscribe', { liteTopic });
  }

  close() {
    return this.call('close');
  }
}

module.exports = { Client, Driver };
