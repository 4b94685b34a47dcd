// Faults for a cluster of three nodes, applied to one node at a time.
const { until } = require('../../lib/wait');

class Faults {
  /** Its kind is kill or restart. */
  latest;
  /** When a leader was last killed. */
  leaderKilledAt;
  /** Settles once the process that was last killed has gone. */
  gone;
  #down;
  #cluster;

  constructor(cluster) {
    this.#cluster = cluster;
  }

  /** kill -9 of a node, once it has the role. It stays down until the next fault. */
  async kill(node, role) {
    await this.restartKilled();
    const successor = role === 'leader' ? node : this.#cluster.nodes.find((other) => other !== node);
    await until(`${node.name} to be a ${role}`, async () => {
      if (((await this.#cluster.leader()) === node) === (role === 'leader')) return true;
      await this.#cluster.ferry('cluster', 'transfer', successor.name);
      return false;
    });
    this.latest = { kind: 'kill', title: `kill -9 of ${node.name}, a ${role}` };
    await (this.gone = node.kill());
    this.#down = node;
    if (role === 'leader') this.leaderKilledAt = Date.now();
  }

  /** Restarts the nodes as docs/operating.md does for an upgrade, with no extra pause. */
  async restartInTurn() {
    await this.restartKilled();
    for (const node of this.#cluster.nodes) {
      await this.#cluster.ferry('cluster', 'can-stop', node.name, '--wait', '90s');
      this.latest = { kind: 'restart', title: `restart of ${node.name}` };
      await node.stop();
      await node.start();
    }
    await Promise.all(this.#cluster.nodes.map((node) => node.ready()));
  }

  async restartKilled() {
    const node = this.#down;
    this.#down = undefined;
    await node?.start();
    await node?.ready();
  }
}

module.exports = { Faults };
