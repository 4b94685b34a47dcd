// The calls of one application, and which of them failed under which fault.

/** A call that fails this often is not going to succeed. */
const TRIES = 20;

class Calls {
  /** Each has its op, its fault, whether it was a retry, and its error. */
  failures = [];
  #made = 0;
  #faults;

  /** A failure is attributed to faults.latest. */
  constructor(faults) {
    this.#faults = faults;
  }

  /** Makes a call, and returns { result }, or nothing if it failed. */
  async once(op, call, isRepeat = false) {
    this.#made++;
    try {
      return { result: await call() };
    } catch (error) {
      this.failures.push({ op, fault: this.#faults.latest, isRepeat, error: error.message });
      return undefined;
    }
  }

  /** Retries an idempotent call until it succeeds. */
  async repeated(op, call) {
    for (let i = 0; i < TRIES; i++) {
      const outcome = await this.once(op, call, i > 0);
      if (outcome) return outcome;
      // Linux may reset a killed process's connections milliseconds before it closes its port. A repeat that
      // connects in between is in flight on the killed node too.
      await this.#faults.gone;
    }
    return undefined;
  }

  /**
   * Describes the unexpected failures: all except a first attempt of a call that mayFail lists for that kind of
   * fault.
   */
  failuresBeyond(mayFail) {
    return this.failures.filter(({ op, fault, isRepeat }) => isRepeat || !mayFail[fault?.kind]?.includes(op))
      .map(({ op, fault, isRepeat, error }) => `${fault?.title ?? 'before any fault'}: ${op}${isRepeat ? ', repeated' : ''}: ${error}`);
  }

  get summary() {
    const failed = (kind) => this.failures.filter(({ fault }) => fault?.kind === kind).map(({ op }) => op).sort().join(' ') || 'none';
    return `${this.#made} calls; failed in kills: ${failed('kill')}; in restarts: ${failed('restart')}`;
  }
}

module.exports = { Calls };
