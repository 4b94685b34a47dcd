// Notices that the page's own node has stopped answering, and knows where the other nodes' consoles are.
import { call, repliesSeen } from './api.js';
import { isSplit, noteShards } from './sharding.js';

const TICK_MS = 500;
/** A live view calls more often than this. A view that is slow, or rests for longer, gets a call of its own beside it. */
const QUIET_TICKS = 5;
const SILENT_TICKS = 10;
const SURVEY_TICKS = 240;

/** It counts ticks, and reads no clock, so that a computer that slept does not blame the node. */
export class Pulse {
  silent = false;
  /** @type {{ name: string, url: string }[]} */
  otherConsoles = [];

  #draw;
  #quietTicks = 0;
  #replies = 0;
  #asking = false;
  #ticksToSurvey = SURVEY_TICKS;

  /** @param {() => void} draw is called when silent changes, and when the cluster turns out to be split */
  constructor(draw) {
    this.#draw = draw;
  }

  /** @param {() => boolean} watched says whether the page is live, or waits for a load */
  start(watched) {
    this.#survey();
    setInterval(() => this.#tick(watched() && !document.hidden), TICK_MS);
  }

  /** @param {Ferry.Node[]} nodes */
  #remember(nodes) {
    if (nodes.length === 0) return;
    const known = new Map(this.otherConsoles.map(({ name, url }) => [name, url]));
    this.otherConsoles = nodes
      .map(({ name, console: url }) => ({ name, url: url || known.get(name) || '' })) // A node that is down gives none.
      .filter(({ url }) => /^https?:\/\//.test(url) && url !== `${location.origin}/`);
  }

  /** @param {boolean} watched */
  #tick(watched) {
    const heard = this.#replies !== repliesSeen();
    this.#replies = repliesSeen();
    this.#quietTicks = heard || !(watched || this.silent) ? 0 : this.#quietTicks + 1;
    if (this.#quietTicks >= QUIET_TICKS && !this.#asking) {
      this.#asking = true;
      call('get-session').catch(() => {}).finally(() => (this.#asking = false));
    }
    if (heard && watched && this.#ticksToSurvey <= 0) this.#survey();
    this.#ticksToSurvey--;
    if (this.silent !== (this.#quietTicks >= SILENT_TICKS)) {
      this.silent = !this.silent;
      this.#draw();
    }
  }

  #survey() {
    this.#ticksToSurvey = SURVEY_TICKS;
    call('get-cluster').then((cluster) => {
      const wasSplit = isSplit();
      this.#remember(cluster.nodes);
      noteShards(cluster);
      if (isSplit() !== wasSplit) this.#draw();
    }, () => {});
  }
}
