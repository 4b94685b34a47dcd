// What can be done with dead letters: one, some, or all that match a search. Each is a button that asks first.
import { Refusal, call, refused } from './api.js';
import { Shortfall, ask } from './dialog.js';
import { h } from './dom.js';
import { download } from './download.js';
import { count, plural } from './format.js';
import { PAGE, button, chips, code, messageLink } from './parts.js';
import { offsetText } from './sharding.js';

/**
 * @import { Consent } from './dialog.js'
 * @import { Child } from './dom.js'
 * @typedef {{ id: string, offset: number, shard?: number, keys?: string[], from?: string }} Letter Several can share an id, so its offset and its shard name it.
 * @typedef {Partial<Record<'id' | 'key' | 'tag' | 'topic' | 'text' | 'from' | 'to', string>>} Search
 * @typedef {Omit<Search, 'id'> & { id?: string[], offset?: number[], shard?: number, end_offset?: number, end_offsets?: string }} Filter The query of the routes that read.
 * @typedef {{ filters: Filter[], total: number, subject: Child, only?: Letter }} Selection
 * @typedef {{ verb: string, did: string, final?: boolean, effect(group: string): Child, start(job: Job): (consent: Consent) => Promise<Child> }} Action
 * @typedef {Selection & { group: string, did: string, answerLost?: boolean }} Job
 */

const LETTER = 'dead letter';

/** @type {Action} */
const REDRIVE = {
  verb: 'Redrive', did: 'Redrove', start: (job) => sweep('redrive-dead-letters', job),
  effect: (group) => [' will leave the queue and be delivered again, from attempt 1, to ', code(group), ' alone. In a broadcast group, only the client that failed a message gets it.'],
};

/** @type {Action} */
const PURGE = {
  verb: 'Delete', did: 'Deleted', final: true, start: (job) => sweep('purge-dead-letters', job),
  effect: (group) => [' will leave the queue of ', code(group), ', and not be delivered again. This cannot be undone.'],
};

/** @type {Action} */
const EXPORT = {
  verb: 'Export', did: 'Exported', start: save,
  effect: () => [' will be saved in a file that ', code('ferry send --file'), ' takes. Nothing leaves the queue.'],
};

/**
 * Returns a function that goes on through a job's pages, from where a failure left it, and tells whether it reached the end.
 * @param {Job} job
 * @param {(filter: Filter, page: string) => Promise<[count: number, nextPage: string]>} step
 */
function pages({ filters, total, did }, step) {
  const left = [...filters];
  let page = '', done = 0;
  return async (/** @type {Consent} */ { closed, report }) => {
    while (left.length > 0 && !closed.aborted) {
      const [handled, nextPage] = await step(left[0], page).catch((error) => {
        if (done > 0 && error instanceof Refusal) error.message += `. ${did} ${count(done)} of ${count(total)} before that, and another try goes on from there`;
        throw error;
      });
      [done, page] = [done + handled, nextPage];
      if (!page) left.shift();
      report(`${did} ${count(done)} of ${count(total)} so far. Closing this stops it.`);
    }
    return { done, complete: left.length === 0 };
  };
}

/**
 * Says how a job ended, which is no success if every letter had gone.
 * @param {Job} job
 * @param {number} done
 * @param {number} stranded
 */
function outcome({ total, did, only, answerLost }, done, stranded) {
  const gone = total - done - stranded, why = answerLost ? 'left the queue, probably by the try whose answer was lost.' : 'left the queue: redriven, deleted or expired.';
  if (gone === total) {
    throw new Shortfall(answerLost ? 'Nothing was left to do.' : 'Nothing was done.', only ? [`It had already ${why} See what happened to `, messageLink(only.id, only.from ?? ''), '.'] : `They had all already ${why}`);
  }
  const said = `${did} ${plural(done, LETTER)}`, rest = gone > 0 ? ` ${count(gone)} more had already ${why}` : '';
  if (stranded === 0) return `${said}.${rest}`;
  throw new Shortfall(`${said}, and left ${count(stranded)} in the queue.`,
    `Their topic or broadcast client is gone, the group now reads only lite topics, or a client sent them straight to the queue.${rest}`);
}

/**
 * @param {'redrive-dead-letters' | 'purge-dead-letters'} route
 * @param {Job} job
 */
function sweep(route, job) {
  let stranded = 0;
  const run = pages(job, async ({ id: ids, offset: offsets, end_offset: end, end_offsets: ends, ...search }, page) => {
    const all = !ids && Object.values(search).every((value) => value === undefined);
    const swept = await call(route, { group: job.group, ...search, ids, offsets, end_offset: end, end_offsets: ends, all, page }).catch((error) => {
      job.answerLost ||= refused(error, 'OUTCOME_UNKNOWN', 'UNREACHABLE');
      throw error;
    });
    stranded += swept.stranded_ids.length;
    return [swept.taken_ids.length, swept.next_page];
  });
  return async (/** @type {Consent} */ consent) => {
    const { done, complete } = await run(consent);
    return complete ? outcome(job, done, stranded) : `${job.did} ${plural(done, LETTER)}, and stopped before the end.`;
  };
}

/** @param {Job} job */
function save(job) {
  /** @type {Blob[]} */
  const parts = [];
  const run = pages(job, async (filter, page) => {
    const { messages, next_page: nextPage } = await call('export-dead-letters', { group: job.group, ...filter, page });
    parts.push(new Blob(messages.map((message) => `${JSON.stringify(message)}\n`)));
    return [messages.length, nextPage];
  });
  return async (/** @type {Consent} */ consent) => {
    const { done, complete } = await run(consent);
    if (!complete) return 'The export was stopped, and nothing was saved.';
    if (done > 0) download(parts, `${job.group}-dead-letters`, 'jsonl');
    return outcome(job, done, 0);
  };
}

/**
 * @param {Letter[]} letters
 * @returns {Selection}
 */
function listed(letters) {
  // The ids keep an offset from naming another letter, in a group that was deleted and made again.
  const filters = [];
  for (const [shard, sorted] of Map.groupBy(letters.toSorted((a, b) => a.offset - b.offset), (letter) => letter.shard)) {
    while (sorted.length > 0) {
      const some = sorted.splice(0, PAGE);
      filters.push({ id: some.map(({ id }) => id), offset: some.map(({ offset }) => offset), shard });
    }
  }
  if (letters.length > 1) return { filters, total: letters.length, subject: `The ${count(letters.length)} selected dead letters` };
  const [{ id, offset, shard, keys = [], from }] = letters;
  return { filters, total: 1, only: letters[0],
    subject: ['Message ', code(id), keys.length > 0 && [' with the key ', chips(keys)], from && [' from ', code(from)], `, at offset ${offsetText(offset, shard)}, and no other,`] };
}

/**
 * Counts first, so that the action takes no letter that arrives after the question.
 * @param {string} group
 * @param {Search} search
 * @param {Consent} consent
 * @returns {Promise<Selection>}
 */
async function matching(group, search, { closed, report }) {
  const filter = { ...search, id: search.id ? [search.id] : undefined };
  for (let total = 0, page = '', end; ;) {
    const counted = await call('count-dead-letters', { group, ...filter, page }, { signal: closed });
    [total, page] = [total + counted.count, counted.next_page];
    end ??= counted.end_offsets ? { end_offsets: counted.end_offsets } : { end_offset: counted.end_offset };
    if (!page && total === 0) throw new Shortfall('There is nothing to do.', 'No such dead letter is left.');
    if (!page) return { filters: [{ ...filter, ...end }], total, subject: h('b', {}, plural(total, LETTER)) };
    report(`Counted ${count(total)} so far…`);
  }
}

/**
 * @param {Action} action
 * @param {string} group
 * @param {Letter[]} letters
 * @param {() => void} [taken] is called once the letters have been dealt with
 */
function askAboutSome({ verb, did, final, effect, start }, group, letters, taken) {
  const selection = listed(letters), run = start({ ...selection, group, did });
  ask({
    title: `${verb} ${selection.only ? 'this dead letter' : plural(letters.length, LETTER)}?`, verb, final, text: h('p', {}, selection.subject, effect(group)),
  }, async (consent) => {
    try {
      const said = await run(consent);
      taken?.();
      return said;
    } catch (error) {
      if (error instanceof Shortfall) taken?.();
      throw error;
    }
  });
}

/**
 * @param {string} group
 * @param {Letter} letter
 * @param {() => void} [taken] is called when it has left the queue
 */
export const redriveButton = (group, letter, taken) => button('Redrive', () => askAboutSome(REDRIVE, group, [letter], taken));

/**
 * @param {string} group
 * @param {Letter} letter
 * @param {() => void} [taken] is called when it has left the queue
 */
export const purgeButton = (group, letter, taken) => button('Delete', () => askAboutSome(PURGE, group, [letter], taken));

/**
 * @param {string} group
 * @param {Letter[]} letters
 * @param {() => void} taken is called when they have left the queue
 */
export const selectionButtons = (group, letters, taken) => [REDRIVE, EXPORT, PURGE].map((action) =>
  button(`${action.verb} selected`, () => askAboutSome(action, group, letters, action === EXPORT ? undefined : taken)));

/**
 * @param {string} group
 * @param {Search} search which may be empty
 */
export function matchButtons(group, search) {
  const narrowed = Object.values(search).some(Boolean);
  return [REDRIVE, EXPORT, PURGE].map(({ verb, did, final, effect, start }) => button(`${verb} ${narrowed ? 'all matches' : 'all'}`, () => {
    /** @type {ReturnType<typeof start>} */
    let run;
    ask({
      title: `${verb} every dead letter${narrowed ? ' that matches' : ''}?`, verb, final, text: undefined,
      async effect(consent) {
        const selection = await matching(group, search, consent);
        run = start({ ...selection, group, did });
        return h('p', {}, selection.subject, effect(group));
      },
    }, (consent) => run(consent));
  }));
}
