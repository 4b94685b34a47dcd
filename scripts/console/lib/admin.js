// Ferry's admin API, by which tests set a cluster up and check it without the console.
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const http2 = require('node:http2');
const path = require('node:path');
const { buffer } = require('node:stream/consumers');

const protobuf = require('protobufjs');

const protos = new protobuf.Root();
protos.resolvePath = (/** @type {string} */ _, /** @type {string} */ file) => path.join(__dirname, '../../../proto', file);
const { methods } = protos.loadSync('ferry/v1/admin.proto').resolveAll().root.lookupService('ferry.v1.Admin');

const HOUR = 3_600_000;

class Admin {
  #url;
  #tls;

  /**
   * @param {string} address a node's client port
   * @param {import('node:tls').SecureContextOptions} [tls] a cluster certificate, for a secured node
   */
  constructor(address, tls) {
    this.#url = `${tls ? 'https' : 'http'}://${address}`;
    this.#tls = tls;
  }

  /**
   * Makes a gRPC call, which must succeed.
   * @param {string} name
   * @param {object} request
   * @returns {Promise<any>}
   */
  async call(name, request = {}) {
    const [asked, answered] = /** @type {protobuf.Type[]} */ ([methods[name].resolvedRequestType, methods[name].resolvedResponseType]);
    const message = asked.encode(asked.fromObject(request)).finish(), prefix = Buffer.alloc(5);
    prefix.writeUInt32BE(message.length, 1);
    const connection = http2.connect(this.#url, this.#tls);
    try {
      await once(connection, 'connect');
      const stream = connection.request({ ':method': 'POST', ':path': `/ferry.v1.Admin/${name}`, 'content-type': 'application/grpc', 'grpc-timeout': '60S' });
      /** @type {http2.IncomingHttpHeaders} */
      let status = {};
      for (const event of ['response', 'trailers']) stream.on(event, (headers) => (status = headers));
      const reply = await buffer(stream.end(Buffer.concat([prefix, message])));
      if (status['grpc-status'] !== '0') throw new Error(`${name}: ${decodeURIComponent(String(status['grpc-message']))}`);
      return answered.toObject(answered.decode(reply.subarray(prefix.length)), { longs: Number, enums: String, defaults: true });
    } finally {
      connection.close();
    }
  }

  /**
   * Creates a user, and returns the secret.
   * @param {string} name
   * @param {{ right: string, topics: string, groups?: string }[]} grants
   * @returns {Promise<string>}
   */
  async addUser(name, ...grants) {
    const { secret } = await this.call('CreateUser', { name });
    for (const grant of grants) await this.call('ChangeGrant', { name, grant });
    return secret;
  }

  /**
   * Sends messages, and gives each an id and a body if it has none.
   * @param {string} topic
   * @param {{ body?: string | Buffer, [field: string]: unknown }[]} messages
   */
  async send(topic, messages) {
    const whole = messages.map((message) => ({ id: randomUUID(), ...message, body: Buffer.from(message.body ?? 'hello') }));
    const receipts = [];
    while (whole.length > 0) receipts.push(...(await this.call('Send', { topic, messages: whole.splice(0, 1000) })).receipts);
    return receipts;
  }

  /**
   * Leases up to maxMessages ready messages, for an hour.
   * @param {string} topic
   * @param {string} group
   * @param {number} maxMessages
   * @param {object} options
   * @returns {Promise<any[]>}
   */
  async take(topic, group, maxMessages = 1, options = {}) {
    return (await this.call('Receive', { topic, group, maxMessages, invisibleMs: HOUR, ...options })).deliveries;
  }

  /**
   * Takes messages and acks them.
   * @param {string} topic
   * @param {string} group
   * @param {number} count
   * @param {object} options
   */
  async consume(topic, group, count, options = {}) {
    const handles = (await this.take(topic, group, count, options)).map(({ handle }) => handle);
    if (handles.length > 0) await this.call('Ack', { topic, group, handles });
  }

  /**
   * Sends messages to a topic that has no others ready, and dead-letters them in a group.
   * @param {string} topic
   * @param {string} group
   * @param {Parameters<Admin['send']>[1]} messages
   */
  async deadLetter(topic, group, messages) {
    await this.send(topic, messages);
    for (let left = messages.length; left > 0;) {
      for (const { handle } of await this.take(topic, group, left)) {
        await this.call('DeadLetter', { topic, group, handle });
        left--;
      }
    }
  }
}

/**
 * @template T
 * @param {number} length
 * @param {(index: number) => T} make
 */
const times = (length, make) => Array.from({ length }, (_, index) => make(index));

module.exports = { Admin, HOUR, times };
