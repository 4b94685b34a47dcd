// What the tests and the classic drivers say to each other, in the protocol of ../../clients/lib/driver.js. A
// setting that is left out keeps the client's default.

/**
 * @typedef {object} Options The fields of "open".
 * @property {'producer' | 'push' | 'pull' | 'manual'} kind pull is the lite pull consumer; manual pulls from given offsets
 * @property {string} endpoints the name servers, joined by semicolons
 * @property {string} topic
 * @property {string} group
 * @property {string} [instance] the end of the client id
 * @property {string} [namespace] the older kind, which the client puts before names
 * @property {string} [namespaceV2] the newer kind, which the client sends in a field
 * @property {boolean} [tls]
 * @property {string} [accessKey]
 * @property {string} [secret]
 * @property {boolean} [trace]
 * @property {number} [routeInterval] pollNameServerInterval, in milliseconds
 * @property {number} [sendRetries] Go only
 * @property {boolean} [latencyFaults] sendLatencyFaultEnable; plain Java only
 * @property {boolean} [transactional]
 * @property {boolean} [sharded] its sends will have a shard; Go chooses a selector for the whole producer
 * @property {'ZLIB' | 'LZ4' | 'ZSTD'} [codec]
 * @property {string} [tags] a tag filter
 * @property {string} [sql] an SQL filter
 * @property {boolean} [orderly]
 * @property {boolean} [broadcast]
 * @property {boolean} [pop]
 * @property {boolean} [replies] the listener's answer is the body of a reply
 * @property {boolean} [assign] a pull consumer takes every queue, and does not subscribe
 * @property {'first' | 'last' | 'timestamp'} [from] consumeFromWhere
 * @property {string} [timestamp] for that, as yyyyMMddHHmmss in UTC
 * @property {number} [maxReconsumes]
 * @property {number} [retryLevel] the delay level that a failing listener asks for
 * @property {(message: Delivery) => string | Promise<string>} [handler] a listener answers success or failure, and a
 *   transaction checker commit, rollback or unknown
 *
 * @typedef {object} Send The fields of "send", besides the body. Its result is a Receipt.
 * @property {'async' | 'oneway' | 'request'} [mode] a oneway send has no result, and a request's is { reply }
 * @property {string[]} [batch] bodies, in place of the one
 * @property {boolean} [again] sends the last Message object again, with this body
 * @property {string} [tag]
 * @property {string[]} [keys]
 * @property {Record<string, string>} [properties]
 * @property {number} [flag]
 * @property {string} [shard] what the client's hashing selector is given
 * @property {'commit' | 'rollback' | 'unknown'} [decision] the outcome of the local transaction
 * @property {number} [delayLevel]
 * @property {number} [delaySeconds]
 * @property {number} [delayMs]
 * @property {number} [due] in Unix milliseconds
 *
 * @typedef {{ id: string, offsetId: string, queue: number, offset: number, handle?: string }} Receipt
 *
 * @typedef {object} Delivery A pull consumer's "poll" returns these. It also takes "commit", and with a Place "seek",
 *   "committed" and "pullFrom".
 * @property {string} id
 * @property {string} topic
 * @property {string} body
 * @property {string} [tag]
 * @property {string[]} keys
 * @property {Record<string, string>} properties with the system's
 * @property {number} flag
 * @property {number} reconsumes
 * @property {string} broker
 * @property {number} queue
 * @property {number} offset
 * @property {number} bornAt
 * @property {number} storedAt
 * @property {string} [transactionId] in a check
 * @property {number} at when the test heard of it
 *
 * @typedef {Pick<Delivery, 'topic' | 'broker' | 'queue' | 'offset'>} Place
 */

module.exports = {};
