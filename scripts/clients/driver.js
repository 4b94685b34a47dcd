// Drives the Node client for the tests. lib/driver.js describes the protocol.
const readline = require('node:readline');

const {
  ConsumeResult, ConsumeResultSuspend, FilterExpression, LitePushConsumerBuilder, OffsetOption, Producer, PushConsumer, SimpleConsumer,
} = require('rocketmq-client-nodejs');
const { FilterType, TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');

/** @typedef {import('rocketmq-client-nodejs').MessageView} MessageView */

/** @type {Map<number, any>} */
const clients = new Map();
/** @type {Map<string, any>} */
const transactions = new Map();
/** @type {MessageView[]} */
const received = [];
/** @type {((answer: any) => void)[]} */
const questions = [];

/** @param {object} line */
function write(line) {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

/** @param {MessageView} view */
function describe(view) {
  const { messageId: id, topic, tag, keys, messageGroup, liteTopic, priority, deliveryAttempt: attempt } = view;
  if (view.corrupted) throw new Error(`${id} does not match its digest`);
  return {
    id, topic, tag, keys, messageGroup, liteTopic, priority, attempt,
    body: view.body.toString(), properties: Object.fromEntries(view.properties), due: view.deliveryTimestamp?.getTime(),
  };
}

/**
 * @param {number} client
 * @param {MessageView} view
 * @returns {Promise<string | number>}
 */
function ask(client, view) {
  return new Promise((resolve) => write({ question: questions.push(resolve) - 1, client, message: describe(view) }));
}

/** @param {any} request */
async function open({ client, kind, endpoints, namespace = '', topic, group: consumerGroup, tags = '*', sql, timeout, tls, accessKey, secret }) {
  if (tls) require('./keepalive');
  const sessionCredentials = accessKey && { accessKey, accessSecret: secret };
  const common = { endpoints, namespace, requestTimeout: timeout, sslEnabled: tls, sessionCredentials };
  const subscriptions = new Map([[topic, sql ? new FilterExpression(sql, FilterType.SQL) : new FilterExpression(tags)]]);
  const messageListener = {
    /** @param {MessageView} view */
    async consume(view) {
      const answer = await ask(client, view);
      if (typeof answer === 'number') return ConsumeResultSuspend.of(answer);
      return answer === 'success' ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    },
  };
  const checker = {
    /** @param {MessageView} view */
    async check(view) {
      const answer = await ask(client, view);
      if (answer === 'commit') return TransactionResolution.COMMIT;
      return answer === 'rollback' ? TransactionResolution.ROLLBACK : TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
    },
  };
  /** @param {Producer | SimpleConsumer | PushConsumer} made */
  const started = (made) => made.startup().then(() => made);
  switch (kind) {
    case 'producer':
      return started(new Producer({ ...common, topic, checker }));
    case 'simple':
      return started(new SimpleConsumer({ ...common, consumerGroup, subscriptions, awaitDuration: 1000 }));
    case 'push':
      return started(new PushConsumer({ ...common, consumerGroup, subscriptions, messageListener }));
    case 'lite-push':
      return new LitePushConsumerBuilder()
        .setClientConfiguration(common).setConsumerGroup(consumerGroup).bindTopic(topic).setMessageListener(messageListener).build();
    default:
      throw new Error(`no client of kind ${kind}`);
  }
}

/**
 * @param {Producer} producer
 * @param {any} request
 */
async function send(producer, { topic, body, tag, keys, properties = {}, messageGroup, liteTopic, priority, due, transactional }) {
  const transaction = transactional ? producer.beginTransaction() : undefined;
  const { messageId: id, recallHandle: handle } = await producer.send({
    topic, tag, keys, messageGroup, liteTopic, priority,
    body: Buffer.from(body), properties: new Map(Object.entries(properties)), deliveryTimestamp: due && new Date(due),
  }, transaction);
  if (transaction) transactions.set(id, transaction);
  return { id, handle };
}

/** @type {Record<string, (value: number) => OffsetOption>} */
const OFFSETS = {
  min: () => OffsetOption.MIN_OFFSET,
  max: () => OffsetOption.MAX_OFFSET,
  offset: OffsetOption.ofOffset,
  tail: OffsetOption.ofTailN,
  time: OffsetOption.ofTimestamp,
};

/** @type {Record<string, (client: any, request: any) => Promise<unknown>>} */
const OPS = {
  open: async (_, request) => void clients.set(request.client, await open(request)),
  close: (client) => client.shutdown(),
  send,
  commit: (_, { id }) => transactions.get(id).commit(),
  rollback: (_, { id }) => transactions.get(id).rollback(),
  recall: async (client, { topic, handle }) => (await client.recallMessage(topic, handle)).messageId,
  async receive(client, { count, invisible }) {
    /** @type {MessageView[]} */
    const views = await client.receive(count, invisible);
    return views.map((view) => ({ ...describe(view), receipt: received.push(view) - 1 }));
  },
  ack: (client, { receipt }) => client.ack(received[receipt]),
  change: (client, { receipt, invisible }) => client.changeInvisibleDuration(received[receipt], invisible),
  subscribe: (client, { liteTopic, from, value }) => client.subscribeLite(liteTopic, from && OFFSETS[from](value)),
  unsubscribe: (client, { liteTopic }) => client.unsubscribeLite(liteTopic),
};

/**
 * @param {any} error
 * @returns {string}
 */
function explain({ message, code, cause }) {
  return `${message} (${code})${cause ? `, caused by ${explain(cause)}` : ''}`;
}

readline.createInterface(process.stdin).on('close', () => process.exit()).on('line', async (line) => {
  const request = JSON.parse(line);
  const { call, op, client, question, answer } = request;
  if (question !== undefined) return questions[question](answer);
  try {
    write({ call, result: await OPS[op](clients.get(client), request) });
  } catch (/** @type {any} */ error) {
    write({ call, error: explain(error) });
  }
});
