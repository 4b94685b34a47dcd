// Calls to the node, the session that they belong to, and the node's clock.

/** The session's token stays with this tab and this origin. The secret is kept nowhere. */
const TOKEN = 'ferry-session';
let clockAheadMs = 0;

/** A call that failed. Its code is one of the admin API's, or UNREACHABLE. */
export class Refusal extends Error {
  /** @param {{ code: string, message: string }} fault */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** The node's time, in Unix milliseconds. */
export const now = () => Date.now() + clockAheadMs;

/**
 * @template {keyof Ferry.Replies} Name
 * @param {Name} name
 * @param {object} request
 * @param {{ signal?: AbortSignal, wholeBodies?: boolean }} options
 * @returns {Promise<Ferry.Replies[Name]>}
 */
export async function call(name, request = {}, { signal, wholeBodies } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  // Longer than the node's own timeout, so this fires only if the node is frozen.
  const patience = AbortSignal.timeout(40_000);
  let response, reply;
  try {
    response = await fetch(`console/api/${name}${wholeBodies ? '?bodies=whole' : ''}`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json', ...token && { Authorization: `Bearer ${token}` } },
      body: JSON.stringify(request),
      signal: signal ? AbortSignal.any([signal, patience]) : patience,
    });
    reply = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new Refusal({ code: 'UNREACHABLE', message: `the node at ${location.host} does not answer; check that it runs, or open another node's console` });
  }
  clockAheadMs = Number(response.headers.get('Ferry-Time') ?? Date.now()) - Date.now();
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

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
  sessionStorage.setItem(TOKEN, (await call('SignIn', { key, secret })).token);
}

/** The tab forgets the token even if the node cannot be told. */
export async function signOut() {
  await call('SignOut').catch(() => {});
  sessionStorage.removeItem(TOKEN);
}
