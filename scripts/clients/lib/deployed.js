// A cluster laid out as a deployed one is: each node on a host of its own, all on the
// same ports, with one name for them all and load balancers.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const { Cluster } = require('./cluster');
const { Node } = require('./node');
const { Mapping, freeAddress } = require('./ports');

// Every certificate is good for 127.0.0.1, so only other addresses put the names
// in it to the test. macOS has no others.
const SEVERAL_HOSTS = process.platform === 'linux';
const [BALANCER_HOST, ...NODE_HOSTS] = [2, 3, 4, 5].map((last) => `127.0.0.${SEVERAL_HOSTS ? last : 1}`);
const NAME_OF_ALL = 'ferry.test';

/**
 * Returns a command that runs another with a hosts file that has the name, or nothing
 * if this machine does not let it have a mount namespace.
 * @param {string} folder
 */
function launcherWithName(folder) {
  const hosts = path.join(folder, 'hosts-of-all');
  fs.writeFileSync(hosts, `127.0.0.1 localhost\n${NODE_HOSTS.map((host) => `${host} ${NAME_OF_ALL}\n`).join('')}`);
  const inside = [
    '--map-root-user', '--mount', 'sh', '-c', 'mount --bind "$0" /etc/hosts && exec "$@"', hosts,
    // gRPC's own resolver would also ask a name server, for an IPv6 address.
    'env', 'GRPC_DNS_RESOLVER=native', 'RESOLV_MULTI=on',
  ];
  return spawnSync('unshare', [...inside, 'true']).status === 0 ? ['unshare', ...inside] : undefined;
}

class DeployedCluster extends Cluster {
  /** @type {string[]} */
  #addresses = [];
  /** @type {Mapping[]} */
  #balancers = [];
  #launcher = launcherWithName(this.folder);

  /** @param {string} name */
  async newNode(name) {
    const host = NODE_HOSTS[this.nodes.length];
    if (this.nodes.length === 0 || !SEVERAL_HOSTS) this.#addresses = [await freeAddress(), await freeAddress(), await freeAddress()];
    const addresses = this.#addresses.map((address) => address.replace(/.*:/, `${host}:`));
    // A node looks up the name that a client was given.
    return new Node(this.folder, name, this.flagsFor(host), addresses, this.#launcher);
  }

  /**
   * More flags for the `ferry serve` of one host.
   * @type {(host: string) => string[]}
   */
  flagsFor() {
    return [];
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
   * Returns a language whose programs resolve the name, or nothing if that cannot be had here.
   * @param {import('./languages').Language} language
   * @returns {import('./languages').Language | undefined}
   */
  knowingTheName(language) {
    const launcher = this.#launcher;
    return launcher && { ...language, command: (program, home) => [...launcher, ...language.command(program, home)] };
  }

  async stop() {
    for (const balancer of this.#balancers) balancer.close();
    await super.stop();
  }
}

module.exports = { BALANCER_HOST, DeployedCluster, NAME_OF_ALL, NODE_HOSTS };
