// A cluster with TLS and users. Each client gets a user with the least privilege that its kind should need.
const { execFileSync } = require('node:child_process');
const path = require('node:path');

const { BALANCER_HOST, DeployedCluster, CLUSTER_DNS_NAME, NODE_HOSTS } = require('./deployed');
const { FERRY } = require('./node');

class SecuredCluster extends DeployedCluster {
  secured = true;
  /** @type {Map<string, Promise<{ accessKey: string, secret: string }>>} */
  #users = new Map();
  #certs = path.join(this.folder, 'certs');
  #ca = path.join(this.#certs, 'ca.pem');

  /** Construct this before any driver, since drivers inherit the variables that it sets. */
  constructor() {
    super();
    execFileSync(FERRY, ['cert', 'init', this.#certs, '--host', NODE_HOSTS.join(), '--alias', `${BALANCER_HOST},${CLUSTER_DNS_NAME}`], { stdio: 'pipe' });
    // No client has an option for a CA. Python and Node read the first variable, and Rust the second.
    process.env.GRPC_DEFAULT_SSL_ROOTS_FILE_PATH = this.#ca;
    process.env.SSL_CERT_FILE = this.#ca;
  }

  /** @param {string} host */
  flagsFor(host) {
    return ['--peer-ca', this.#ca, ...this.#certificate(host)];
  }

  /** @param {string[]} command */
  ferry(...command) {
    return super.ferry(...command, '--ca', this.#ca, ...this.#certificate(NODE_HOSTS[0]));
  }

  /**
   * Returns the credentials of a user with one grant, and adds it if it is new.
   * @param {string[]} grant as `ferry user grant` takes it
   */
  userWithGrant(...grant) {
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
   * Fixtures are named LANGUAGE-NUMBER, so all fixtures of a language share their users.
   * @param {import('./driver').Options} options
   */
  async withCredentials(options) {
    const [topics, groups] = [options.topic, options.group ?? ''].map((name) => name.replace(/-.*/, '-*'));
    const user = await (options.kind === 'producer' ? this.userWithGrant('send', topics) : this.userWithGrant('consume', topics, '--group', groups));
    return { tls: true, ...user, ...options };
  }

  /** @param {string} host */
  #certificate(host) {
    return ['--tls-cert', path.join(this.#certs, `${host}.pem`), '--tls-key', path.join(this.#certs, `${host}-key.pem`)];
  }
}

module.exports = { SecuredCluster };
