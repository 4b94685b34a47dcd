// Loads the present view, and loads it again while someone is looking.
import { now, refused } from './api.js';

/**
 * @import { Child } from './dom.js'
 * @import { Route } from './route.js'
 * @typedef {Route & { signal: AbortSignal, report(progress: string): void }} Visit
 * @typedef {{ body: Child, still?: boolean }} Page A still page costs too much to load unasked.
 * @typedef {(visit: Visit) => Promise<Page>} View
 */

const REFRESH_MS = 2000;
/** A slow view waits this multiple of its load time before it reloads, to spare a busy cluster. */
const REST = 4;

export class Loader {
  /** @type {Page | undefined} */
  page;
  /** @type {unknown} */
  error;
  /** True while the user waits for a load that they asked for. */
  busy = false;
  progress = '';
  loadedAt = 0;
  live = true;

  #draw;
  /** @type {{ view: View, route: Route } | undefined} */
  #shown;
  /** False while page is still that of the last query. */
  #current = false;
  #loading = new AbortController();
  #timer = 0;

  /** @param {() => void} draw is called after each change */
  constructor(draw) {
    this.#draw = draw;
  }

  /**
   * @param {View} view
   * @param {Route} route
   * @param {boolean} moved whether more than the query has changed. If not, the old page stays meanwhile.
   */
  show(view, route, moved) {
    this.#shown = { view, route };
    this.#current = false;
    this.error = undefined;
    if (moved) this.page = undefined;
    this.refresh();
  }

  refresh() {
    this.busy = true;
    this.progress = '';
    this.#draw();
    this.#load();
  }

  /** @param {boolean} live */
  setLive(live) {
    this.live = live;
    if (live || this.busy) return this.refresh();
    this.#loading.abort();
    this.#draw();
  }

  async #load() {
    if (!this.#shown) return;
    clearTimeout(this.#timer);
    this.#loading.abort();
    const { signal } = this.#loading = new AbortController(), { view, route } = this.#shown, started = performance.now();
    /** @param {string} progress */
    const report = (progress) => {
      this.progress = progress;
      this.#draw();
    };
    let rest = REFRESH_MS;
    try {
      const page = await view({ ...route, signal, report });
      signal.throwIfAborted();
      [this.page, this.error, this.loadedAt, this.#current] = [page, undefined, now(), true];
      rest = Math.max(rest, REST * (performance.now() - started));
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
      // Keep stale figures through an outage, but not for something that was deleted or is forbidden.
      if (!this.#current || refused(error, 'TOPIC_NOT_FOUND', 'GROUP_NOT_FOUND', 'NOT_FOUND', 'FORBIDDEN')) this.page = undefined;
    }
    this.busy = false;
    this.#draw();
    if (!this.page?.still) this.#loadAfter(rest);
  }

  /** @param {number} ms */
  #loadAfter(ms) {
    this.#timer = setTimeout(() => (this.live && !document.hidden ? this.#load() : this.#loadAfter(REFRESH_MS)), ms);
  }
}
