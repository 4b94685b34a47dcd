// A producer of the Node client in a worker thread. Threads share a process id, and
// each counts its messages from 0, so two of them make the same message ids.
const { once } = require('node:events');
const { Worker, isMainThread, parentPort, workerData } = require('node:worker_threads');

const { Producer } = require('rocketmq-client-nodejs');

/**
 * @param {string} endpoints
 * @param {string} topic
 */
async function openThreadProducer(endpoints, topic) {
  const worker = new Worker(__filename, { workerData: { endpoints, topic } });
  await once(worker, 'message');
  return {
    /**
     * Not safe for concurrent calls.
     * @param {string} body
     * @param {{ due?: number }} more
     * @returns {Promise<{ id: string, handle?: string }>}
     */
    async send(body, more = {}) {
      worker.postMessage({ body, ...more });
      return (await once(worker, 'message'))[0];
    },
    close: () => worker.terminate(),
  };
}

/** @param {import('node:worker_threads').MessagePort} parent */
async function serve(parent) {
  const { endpoints, topic } = workerData;
  const producer = new Producer({ endpoints, namespace: '', topic, requestTimeout: 30_000, logger: { info() {}, warn() {}, error() {} } });
  await producer.startup();
  parent.on('message', async ({ body, due }) => {
    const { messageId: id, recallHandle: handle } = await producer.send({ topic, body: Buffer.from(body), deliveryTimestamp: due && new Date(due) });
    parent.postMessage({ id, handle });
  });
  parent.postMessage('started');
}

if (!isMainThread && parentPort) serve(parentPort);

module.exports = { openThreadProducer };
