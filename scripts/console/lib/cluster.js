// Real `ferry serve` processes, secured or not.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const { FERRY, Node } = require('../../clients/lib/node');
const { Admin } = require('./admin');

class Cluster {
  /** @type {(Node & { admin: Admin, url: string })[]} */
  nodes = [];
  #folder = fs.mkdtempSync(path.join(os.tmpdir(), 'cluster-'));
  #flags;
  #tls;

  /** @param {{ secured?: boolean, flags?: string[] }} options */
  constructor({ secured, flags = [] } = {}) {
    this.#flags = flags;
    if (!secured) return;
    execFileSync(FERRY, ['cert', 'init', this.#folder, '--host', '127.0.0.1'], { stdio: 'pipe' });
    const [ca, cert, key] = ['ca.pem', '127.0.0.1.pem', '127.0.0.1-key.pem'].map((name) => path.join(this.#folder, name));
    this.#flags = [...flags, '--peer-ca', ca, '--tls-cert', cert, '--tls-key', key];
    this.#tls = { ca: fs.readFileSync(ca), cert: fs.readFileSync(cert), key: fs.readFileSync(key) };
  }

  /** Starts a node that is in no cluster yet. */
  async add() {
    const started = await Node.create(this.#folder, `n${this.nodes.length + 1}`, this.#flags);
    const node = Object.assign(started, { admin: new Admin(started.address, this.#tls), url: `${this.#tls ? 'https' : 'http'}://${started.httpAddress}/` });
    this.nodes.push(node);
    await node.start();
    return node;
  }

  /**
   * Starts nodes until there are size. The first makes the cluster, and leads it.
   * @param {number} size
   */
  async grow(size) {
    if (this.nodes.length === 0) await this.add();
    const [{ admin }] = this.nodes;
    await admin.call('InitCluster');
    while (this.nodes.length < size) await admin.call('JoinCluster', (await (await this.add()).admin.call('Identify')).member);
    await Promise.all(this.nodes.map((node) => node.ready()));
  }

  /** Stops the nodes and deletes their data, but leaves the logs. */
  async stop() {
    await Promise.all(this.nodes.map((node) => node.stop()));
    for (const node of this.nodes) fs.rmSync(node.data, { recursive: true, force: true });
  }
}

module.exports = { Cluster };
