// Finds free loopback ports, and proxies one port to others.
const { randomInt } = require('node:crypto');
const { once } = require('node:events');
const net = require('node:net');

const HOST = '127.0.0.1';
const BLOCK_PORTS = 100;

/**
 * Returns a server on the port, or nothing if that is taken.
 * @param {number} port
 */
function occupy(port) {
  const server = net.createServer().listen(port, HOST);
  return once(server, 'listening').then(() => server, () => undefined);
}

/**
 * Yields free ports. They are below the ephemeral range, and in a block whose first port this process holds as
 * a lock, so that neither an outgoing connection nor a concurrent test takes one while its node is down.
 */
async function* freePorts() {
  for (let tries = 0; tries < 100; tries++) {
    const first = 12_000 + BLOCK_PORTS * randomInt(200);
    if (!(await occupy(first))?.unref()) continue;
    for (let port = first + 1; port < first + BLOCK_PORTS; port++) {
      const server = await occupy(port);
      if (!server) continue;
      await once(server.close(), 'close');
      yield port;
    }
  }
  throw new Error(`found no free port on ${HOST}`);
}

const ports = freePorts();

/** Returns a free host:port, and never the same one twice. */
async function freeAddress() {
  return `${HOST}:${(await ports.next()).value}`;
}

/** A round-robin TCP proxy with failover, which stands for a port mapping or a load balancer. */
class TcpProxy {
  address = '';
  connections = 0;
  /** Bytes received from clients. */
  bytes = 0;
  #server = net.createServer({ noDelay: true });
  /** @type {{ outer: net.Socket, inner: net.Socket }[]} */
  #links = [];
  /** @type {{ bytes: number, resolve(): void } | undefined} */
  #trap;

  /** @param {string[]} targets */
  static async open(targets, host = HOST) {
    const mapping = new TcpProxy();
    mapping.#server.on('connection', (outer) => {
      const first = mapping.connections++ % targets.length;
      mapping.#link(outer, [...targets.slice(first), ...targets.slice(0, first)]);
    });
    await once(mapping.#server.listen(0, host), 'listening');
    mapping.address = `${host}:${/** @type {net.AddressInfo} */ (mapping.#server.address()).port}`;
    return mapping;
  }

  /** On the connections open now, requests still arrive but replies are lost. */
  dropReplies() {
    for (const { inner } of this.#links) inner.unpipe().resume();
  }

  /**
   * Resets the next connection that carries a reply of at least this size, and drops that reply.
   * @param {number} bytes
   * @returns {Promise<void>} resolves after the reset
   */
  resetAtReply(bytes) {
    return new Promise((resolve) => (this.#trap = { bytes, resolve }));
  }

  /** Breaks the connections open now. */
  cut() {
    for (const { outer, inner } of this.#links.splice(0)) {
      outer.destroy();
      inner.destroy();
    }
  }

  /** Resets the connections open now, as the death of a process with unread requests does. */
  reset() {
    for (const { outer, inner } of this.#links.splice(0)) {
      if (!outer.destroyed) outer.resetAndDestroy();
      inner.destroy();
    }
  }

  /** Stops accepting connections. */
  close() {
    this.#server.close();
  }

  /**
   * @param {net.Socket} outer
   * @param {string[]} targets in the order to try them
   */
  #link(outer, [target, ...others]) {
    const [host, port] = target.split(':');
    const inner = net.connect({ host, port: Number(port), noDelay: true });
    let connected = false;
    outer.on('error', () => inner.destroy());
    inner.on('error', () => (connected || others.length === 0 ? outer.destroy() : this.#link(outer, others)));
    inner.on('connect', () => {
      connected = true;
      this.#links.push({ outer, inner });
      // This listener comes before the pipe's.
      inner.on('data', (chunk) => {
        if (!this.#trap || chunk.length < this.#trap.bytes) return;
        this.#trap.resolve();
        this.#trap = undefined;
        outer.resetAndDestroy();
        inner.resetAndDestroy();
      });
      outer.on('data', (chunk) => (this.bytes += chunk.length)).pipe(inner).pipe(outer);
    });
  }
}

module.exports = { TcpProxy, freeAddress };
