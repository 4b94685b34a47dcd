// Polling with a timeout, and bounded concurrency.
const { setTimeout: sleep } = require('node:timers/promises');

/** Long enough for a busy machine. It only turns a hang into a failure. */
const WAIT_TIMEOUT_MS = 90_000;

/**
 * Calls probe until it gives a truthy value, and returns that.
 * @template T
 * @param {string} what the thing waited for, to name in the error
 * @param {() => T | Promise<T>} probe
 * @param {number} pause between calls, in milliseconds
 * @returns {Promise<NonNullable<T>>}
 */
async function until(what, probe, pause = 50) {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`waited ${WAIT_TIMEOUT_MS} ms in vain for ${what}`);
    await sleep(pause);
  }
}

/**
 * Calls work(0) to work(count - 1), at most width at a time. After a failure it
 * starts no more.
 * @param {number} count
 * @param {number} width
 * @param {(index: number) => Promise<unknown>} work
 */
async function inParallel(count, width, work) {
  let next = 0;
  const worker = async () => {
    try {
      while (next < count) await work(next++);
    } catch (error) {
      next = count;
      throw error;
    }
  };
  await Promise.all(Array.from({ length: width }, worker));
}

module.exports = { WAIT_TIMEOUT_MS, inParallel, sleep, until };
