// One `ferry serve` process. None outlives the test process that started it.
const assert = require('node:assert/strict');
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');

const { freeAddress } = require('./ports');
const { until } = require('./wait');

const FERRY = process.env.FERRY ?? path.join(__dirname, '../../../bin/ferry');
const STOP_MS = 45_000;

/** @type {Set<import('node:child_process').ChildProcess>} */
const running = new Set();
process.on('exit', () => running.forEach((child) => child.kill('SIGKILL')));
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

class Node {
  /** @type {import('node:child_process').ChildProcess | undefined} */
  #child;

  /**
   * @param {string} folder holds the node's data and its log
   * @param {string} name
   * @param {string[]} flags more flags for `ferry serve`
   */
  static async create(folder, name, flags) {
    return new Node(folder, name, flags, [await freeAddress(), await freeAddress(), await freeAddress()]);
  }

  /**
   * @param {string} folder
   * @param {string} name
   * @param {string[]} flags
   * @param {string[]} addresses for clients, peers and HTTP
   * @param {string[]} wrapper a command that execs its arguments
   */
  constructor(folder, name, flags, [address, peerAddress, httpAddress], wrapper = []) {
    this.wrapper = wrapper;
    this.name = name;
    this.address = address;
    this.httpAddress = httpAddress;
    this.data = path.join(folder, name);
    this.log = path.join(folder, `${name}.log`);
    this.command = ['serve', '--name', name, '--data', this.data, ...flags,
      '--listen', address, '--peer-listen', peerAddress, '--http-listen', httpAddress];
  }

  /** Starts the process, and waits until its ports are open. */
  async start() {
    const log = fs.openSync(this.log, 'a');
    const [program, ...args] = [...this.wrapper, FERRY, ...this.command];
    const child = spawn(program, args, { stdio: ['ignore', log, log] });
    fs.closeSync(log);
    this.#child = child;
    running.add(child);
    child.on('exit', () => running.delete(child));
    await once(child, 'spawn');
    await until(`${this.name} to be live`, () => this.#get('/livez'));
  }

  /** Waits until the node is a caught-up member that knows a leader. */
  async ready() {
    await until(`${this.name} to be ready`, () => this.#get('/readyz'));
  }

  /**
   * Returns the value of one series, written with its labels, or 0 if absent.
   * @param {string} series
   */
  async metric(series) {
    const page = await this.#get('/metrics');
    assert.ok(page, `${this.name} serves no metrics`);
    const line = page.text.split('\n').find((text) => text.startsWith(`${series} `));
    return line ? Number(line.slice(series.length)) : 0;
  }

  /** @param {NodeJS.Signals} signal */
  signal(signal) {
    this.#alive().kill(signal);
  }

  /** kill -9. The signal is sent before this returns its promise. */
  async kill() {
    await this.#end('SIGKILL');
  }

  /** Stops the node if it is running, and checks that it exited cleanly. */
  async stop() {
    if (!this.#child) return;
    this.signal('SIGCONT');
    assert.equal(await this.#end('SIGTERM'), 0, `${this.name} did not stop cleanly:\n${this.#tail()}`);
  }

  /** @param {NodeJS.Signals} signal */
  async #end(signal) {
    const child = this.#alive();
    this.#child = undefined;
    child.kill(signal);
    // Go answers SIGQUIT by writing its stacks to the log, which shows what hung.
    const dump = setTimeout(() => child.kill('SIGQUIT'), STOP_MS);
    await until(`${this.name} to exit`, () => !running.has(child)).finally(() => clearTimeout(dump));
    return child.exitCode;
  }

  #alive() {
    if (!this.#child || !running.has(this.#child)) throw new Error(`${this.name} is not running:\n${this.#tail()}`);
    return this.#child;
  }

  #tail() {
    return fs.readFileSync(this.log, 'utf8').split('\n').slice(-40).join('\n');
  }

  /**
   * Returns the page, or nothing unless the node answers 200.
   * @param {string} page
   */
  async #get(page) {
    this.#alive();
    try {
      const response = await fetch(`http://${this.httpAddress}${page}`, { signal: AbortSignal.timeout(10_000) });
      const text = await response.text();
      return response.ok ? { text } : undefined;
    } catch {
      return undefined;
    }
  }
}

module.exports = { FERRY, Node };
