// A cluster with certificates and users. Each client gets a user whose one grant
// is the least that its kind should need.
const { execFileSync, spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const { Cluster } = require('./cluster');
const { FERRY, Node } = require('./node');
const { Mapping, freeAddress } = require('./ports');

// Every certificate is good for 127.0.0.1, so only other addresses put the names
// in it to the test. macOS has no others.
const SEVERAL_HOSTS = process.platform === 'linux';
const [BALANCER_HOST, ...NODE_HOSTS] = [2, 3, 4, 5].map((last) => `127.0.0.${SEVERAL_HOSTS ? last : 1}`);
const NAME_OF_ALL = 'ferry.test';

class SecuredCluster extends Cluster {
  secured = true;
  /** @type {string[]} */
  #addresses = [];
  /** @type {Map<string, Promise<{ accessKey: string, secret: string }>>} */
  #users = new Map();
  /** @type {Mapping[]} */
  #balancers = [];
  #certs = path.join(this.folder, 'certs');
  #ca = path.join(this.#certs, 'ca.pem');

  /** Make it before any driver. */
  constructor() {
    super();
    execFileSync(FERRY, ['cert', 'init', this.#certs, '--host', NODE_HOSTS.join(), '--alias', `${BALANCER_HOST},${NAME_OF_ALL}`], { stdio: 'pipe' });
    // No client has an option for an authority. gRPC reads this in Python and Node.
    process.env.GRPC_DEFAULT_SSL_ROOTS_FILE_PATH = this.#ca;
  }

  /**
   * Nodes on hosts of their own share their ports, as deployed ones do.
   * @param {string} name
   */
  async newNode(name) {
    const host = NODE_HOSTS[this.nodes.length];
    if (this.nodes.length === 0 || !SEVERAL_HOSTS) this.#addresses = [await freeAddress(), await freeAddress(), await freeAddress()];
    const addresses = this.#addresses.map((address) => address.replace(/.*:/, `${host}:`));
    return new Node(this.folder, name, ['--peer-ca', this.#ca, ...this.#certificate(host)], addresses);
  }

  /** @param {string[]} command */
  ferry(...command) {
    return super.ferry(...command, '--ca', this.#ca, ...this.#certificate(NODE_HOSTS[0]));
  }

  /**
   * Returns the credentials of a user with one grant, and adds it if it is new.
   * @param {string[]} grant as `ferry user grant` takes it
   */
  userWho(...grant) {
    const add = async (/** @type {string} */ accessKey) => {
      const [{ secret }] = await this.ferry('user', 'add', accessKey);
      await this.ferry('user', 'grant', accessKey, ...grant);
      return { accessKey, secret };
    };
    const user = this.#users.get(grant.join()) ?? add(`user-${this.#users.size}`);
    this.#users.set(grant.join(), user);
    return user;
  }

  /**
   * Scenes are named LANGUAGE-NUMBER, so one language's share their users.
   * @param {import('./driver').Options} options
   */
  async admitted(options) {
    const [topics, groups] = [options.topic, options.group ?? ''].map((name) => name.replace(/-.*/, '-*'));
    const user = await (options.kind === 'producer' ? this.userWho('send', topics) : this.userWho('consume', topics, '--group', groups));
    return { tls: true, ...user, ...options };
  }

  /** Puts a TCP load balancer before the nodes. */
  async balancer() {
    const balancer = await Mapping.open(this.nodes.map((node) => node.address), BALANCER_HOST);
    this.#balancers.push(balancer);
    return balancer;
  }

  /** One DNS name for all the nodes, with their port. Only a client from knowingTheName resolves it. */
  get nameOfAll() {
    return this.nodes[0].address.replace(/.*:/, `${NAME_OF_ALL}:`);
  }

  /**
   * Returns a language whose programs have a hosts file of their own, or nothing
   * if this machine does not let them have a mount namespace.
   * @param {import('./languages').Language} language
   * @returns {import('./languages').Language | undefined}
   */
  knowingTheName(language) {
    const hosts = path.join(this.folder, 'hosts');
    fs.writeFileSync(hosts, `127.0.0.1 localhost\n${NODE_HOSTS.map((host) => `${host} ${NAME_OF_ALL}\n`).join('')}`);
    const inside = [
      '--map-root-user', '--mount', 'sh', '-c', 'mount --bind "$0" /etc/hosts && exec "$@"', hosts,
      // gRPC's own resolver would also ask a name server, for an IPv6 address.
      'env', 'GRPC_DNS_RESOLVER=native', 'RESOLV_MULTI=on',
    ];
    if (spawnSync('unshare', [...inside, 'true']).status !== 0) return undefined;
    return { ...language, command: (program, home) => ['unshare', ...inside, ...language.command(program, home)] };
  }

  async stop() {
    for (const balancer of this.#balancers) balancer.close();
    await super.stop();
  }

  /** @param {string} host */
  #certificate(host) {
    return ['--tls-cert', path.join(this.#certs, `${host}.pem`), '--tls-key', path.join(this.#certs, `${host}-key.pem`)];
  }
}

module.exports = { SecuredCluster };
