// Calls to the node's HTTP API, the session that they belong to, and the node's clock.

/** The session's token stays with this tab and this origin. The secret is kept nowhere. */
const TOKEN = 'ferry-session';
let clockAheadMs = 0, replies = 0;

/** A call that failed. Its code is one of the API's, or UNREACHABLE. */
export class Refusal extends Error {
  /** @param {{ code: string, message: string }} fault */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** The node's time, in Unix milliseconds. */
export const now = () => Date.now() + clockAheadMs;

/** Counts the node's answers, refusals included. */
export const repliesSeen = () => replies;

export const unreachable = () =>
  new Refusal({ code: 'UNREACHABLE', message: `the node at ${location.host} does not answer; check that it runs, or open another node's console` });

/** The routes under /v1 that the page uses, by their ids in the OpenAPI document. None leases a message. */
const ROUTES = {
  'get-session': 'GET session',
  'sign-in': 'POST session',
  'sign-out': 'DELETE session',
  'get-cluster': 'GET cluster',
  'list-shards': 'GET shards',
  'add-shard': 'POST shards',
  'move-shard': 'POST shards/{shard}/move',
  'rebalance-shards': 'POST shards/rebalance',
  'get-overview': 'GET overview',
  'get-history': 'GET history',
  'list-topics': 'GET topics',
  'get-topic': 'GET topics/{topic}',
  'create-topic': 'POST topics',
  'update-topic': 'PATCH topics/{topic}',
  'delete-topic': 'DELETE topics/{topic}',
  'send': 'POST topics/{topic}/messages',
  'create-group': 'POST groups',
  'update-group': 'PATCH groups/{group}',
  'delete-group': 'DELETE groups/{group}',
  'reset-group': 'POST groups/{group}/reset',
  'forget': 'POST groups/{group}/forget',
  'list-groups': 'GET groups',
  'get-group': 'GET groups/{group}',
  'list-timers': 'GET topics/{topic}/timers',
  'count-timers': 'GET topics/{topic}/timers/count',
  'list-messages': 'GET topics/{topic}/messages',
  'cancel-timer': 'POST topics/{topic}/timers/cancel',
  'reschedule-timer': 'POST topics/{topic}/timers/reschedule',
  'pause-timers': 'POST topics/{topic}/timers/pause',
  'resume-timers': 'POST topics/{topic}/timers/resume',
  'list-schedules': 'GET schedules',
  'create-schedule': 'POST schedules',
  'get-schedule': 'GET schedules/{schedule}',
  'update-schedule': 'PATCH schedules/{schedule}',
  'delete-schedule': 'DELETE schedules/{schedule}',
  'pause-schedule': 'POST schedules/{schedule}/pause',
  'resume-schedule': 'POST schedules/{schedule}/resume',
  'trigger-schedule': 'POST schedules/{schedule}/trigger',
  'list-dead-letters': 'GET groups/{group}/dead-letters',
  'count-dead-letters': 'GET groups/{group}/dead-letters/count',
  'export-dead-letters': 'GET groups/{group}/dead-letters/export',
  'redrive-dead-letters': 'POST groups/{group}/dead-letters/redrive',
  'purge-dead-letters': 'POST groups/{group}/dead-letters/purge',
  'list-lite-topics': 'GET topics/{topic}/lite-topics',
  'list-clients': 'GET clients',
  'list-transactions': 'GET transactions',
  'commit': 'POST transactions/commit',
  'rollback': 'POST transactions/rollback',
  'find-messages': 'GET messages',
  'skip-message': 'POST groups/{group}/skip',
};

/** A view should soon say that there is no leader. A change should outlast an election, and a search may wait for its index. */
const SHORT_TIMEOUT = '5s', LONG_TIMEOUT = '30s';

/**
 * Puts each of a request's fields in its route's path, or else in the query of a GET and the body of any other.
 * @param {keyof Ferry.Replies} name
 * @param {Record<string, unknown>} request
 * @param {Record<string, unknown>} more for the query of any method
 */
function encode(name, request, more) {
  const [method, pattern] = ROUTES[name].split(' '), reads = method === 'GET';
  const path = pattern.replace(/{(\w+)}/g, (_, field) => encodeURIComponent(String(request[field])));
  const fields = Object.entries(request).filter(([field, value]) => value !== undefined && !pattern.includes(`{${field}}`));
  const given = [...reads ? fields.filter(([, value]) => value !== '') : [], ...Object.entries(more)];
  const query = new URLSearchParams(given.flatMap(([field, value]) => [value].flat().map((item) => [field, String(item)])));
  query.set('timeout', reads && name !== 'find-messages' ? SHORT_TIMEOUT : LONG_TIMEOUT);
  return { url: `v1/${path}?${query}`, method, body: reads ? undefined : JSON.stringify(Object.fromEntries(fields)) };
}

/**
 * @template {keyof Ferry.Replies} Name
 * @param {Name} name
 * @param {Record<string, unknown>} request
 * @param {{ signal?: AbortSignal, idempotencyKey?: string, query?: Record<string, unknown> }} options
 * @returns {Promise<Ferry.Replies[Name]>}
 */
export async function call(name, request = {}, { signal, idempotencyKey, query = {} } = {}) {
  const { url, method, body } = encode(name, request, query), token = sessionStorage.getItem(TOKEN);
  // Longer than the node's own timeout, so this fires only if the node is frozen.
  const patience = AbortSignal.timeout(40_000);
  let response, reply;
  try {
    response = await fetch(url, {
      method, body,
      headers: { 'Content-Type': 'application/json', ...token && { Authorization: `Bearer ${token}` }, ...idempotencyKey && { 'Idempotency-Key': idempotencyKey } },
      signal: signal ? AbortSignal.any([signal, patience]) : patience,
    });
    reply = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw unreachable();
  }
  replies++;
  clockAheadMs = Number(response.headers.get('Ferry-Time') ?? Date.now()) - Date.now();
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

export const newIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join('-');

/** The last time that the API can be given. */
const END_OF_TIME = Date.parse('9999-12-31T23:59:59Z');

/**
 * Writes a time as the API takes it.
 * @param {number | undefined} ms
 */
export const instant = (ms) => (ms === undefined ? undefined : new Date(Math.min(ms, END_OF_TIME)).toISOString());

/**
 * @param {unknown} error
 * @param {string[]} codes
 */
export const refused = (error, ...codes) => error instanceof Refusal && codes.includes(error.code);

/**
 * For optional data in a view, which may be forbidden to the user or just deleted.
 * @template T
 * @param {Promise<T>} reply
 */
export const ifAvailable = (reply) => reply.catch((error) => {
  if (!refused(error, 'FORBIDDEN', 'TOPIC_NOT_FOUND', 'GROUP_NOT_FOUND')) throw error;
  return undefined;
});

/**
 * @param {string} key
 * @param {string} secret
 */
export async function signIn(key, secret) {
  sessionStorage.setItem(TOKEN, (await call('sign-in', { key, secret })).token);
}

/** Leaves the session open on the node, where a copy of the token would still work. */
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** The node needs no leader for this, so it answers at once or not at all. If it fails, the tab keeps the token for another try. */
export async function signOut() {
  const signal = AbortSignal.timeout(5000);
  await call('sign-out', {}, { signal }).catch((error) => Promise.reject(signal.aborted ? unreachable() : error));
  forgetToken();
}
