// A cluster laid out as in production: each node on its own host, all on the same ports, with one DNS name for
// them all and load balancers.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const { Cluster } = require('./cluster');
const { Node } = require('./node');
const { TcpProxy, freeAddress } = require('./ports');

// Every certificate is valid for 127.0.0.1, so only other addresses test host name verification. macOS has no
// others.
const SEVERAL_HOSTS = process.platform === 'linux';
const [BALANCER_HOST, ...NODE_HOSTS] = [2, 3, 4, 5].map((last) => `127.0.0.${SEVERAL_HOSTS ? last : 1}`);
const CLUSTER_DNS_NAME = 'ferry.test';

/**
 * Returns a wrapper command that gives a program a hosts file with the cluster's name, or nothing if this
 * machine allows no mount namespace.
 * @param {string} folder
 */
function wrapperWithClusterDns(folder) {
  const hosts = path.join(folder, 'hosts-of-all');
  fs.writeFileSync(hosts, `127.0.0.1 localhost\n${NODE_HOSTS.map((host) => `${host} ${CLUSTER_DNS_NAME}\n`).join('')}`);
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
  /** @type {TcpProxy[]} */
  #balancers = [];
  #wrapper = wrapperWithClusterDns(this.folder);

  /** @param {string} name */
  async newNode(name) {
    const host = NODE_HOSTS[this.nodes.length];
    if (this.nodes.length === 0 || !SEVERAL_HOSTS) this.#addresses = [await freeAddress(), await freeAddress(), await freeAddress()];
    const addresses = this.#addresses.map((address) => address.replace(/.*:/, `${host}:`));
    // A node looks up the name that a client was given.
    return new Node(this.folder, name, this.flagsFor(host), addresses, this.#wrapper);
  }

  /**
   * More flags for the `ferry serve` of one host.
   * @type {(host: string) => string[]}
   */
  flagsFor() {
    return [];
  }

  /** Puts a TCP load balancer in front of the nodes. */
  async balancer() {
    const balancer = await TcpProxy.open(this.nodes.map((node) => node.address), BALANCER_HOST);
    this.#balancers.push(balancer);
    return balancer;
  }

  /** One DNS name for all the nodes, with their port. Only a client from withClusterDns resolves it. */
  get clusterDnsName() {
    return this.nodes[0].address.replace(/.*:/, `${CLUSTER_DNS_NAME}:`);
  }

  /**
   * Returns a language whose programs resolve the cluster's name, or nothing if this machine cannot do that.
   * @param {import('./languages').Language} language
   * @returns {import('./languages').Language | undefined}
   */
  withClusterDns(language) {
    const wrapper = this.#wrapper;
    return wrapper && { ...language, command: (program, home) => [...wrapper, ...language.command(program, home)] };
  }

  async stop() {
    for (const balancer of this.#balancers) balancer.close();
    await super.stop();
  }
}

module.exports = { BALANCER_HOST, DeployedCluster, CLUSTER_DNS_NAME, NODE_HOSTS };
