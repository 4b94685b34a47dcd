// Asking before an action, and saying how it went.
import { refused } from './api.js';
import { byId, fieldsOf, h, render, submitted } from './dom.js';
import { sentence } from './format.js';
import { actions, notice } from './parts.js';
import { reload } from './route.js';

/**
 * @import { Child } from './dom.js'
 * @typedef {{ fields: Record<string, string>, closed: AbortSignal, report(progress: string): void }} Consent
 */

const TOAST_MS = 10_000;
let toastTimer = 0;
let asking = new AbortController();

/** An action's end that is no success, and that another try would not change. */
export class Shortfall extends Error {
  /**
   * @param {string} title
   * @param {Child} text
   */
  constructor(title, text) {
    super(title);
    this.text = text;
  }
}

/** @param {Child} text */
export function toast(text) {
  render(byId('toast'), h('p', {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(byId('toast'), []), TOAST_MS);
}

/**
 * @param {unknown} error
 * @param {boolean} acting whether the failed call was to change something
 * @returns {[title: string, text: Child]}
 */
function explain(error, acting) {
  if (error instanceof Shortfall) return [error.message, error.text];
  if (refused(error, 'FORBIDDEN')) return ['Your grants do not allow this.', sentence(error)];
  return [acting && refused(error, 'OUTCOME_UNKNOWN', 'UNREACHABLE') ? 'This may or may not have been done.' : 'That did not work.', sentence(error)];
}

/**
 * Runs an action once the user agrees. A failure stays in the dialog with what was typed, for another try.
 * @param {object} question
 * @param {string} question.title
 * @param {Child | ((fields: Record<string, string>) => Child)} question.text a function follows what is typed
 * @param {string} question.verb
 * @param {boolean} [question.final] it cannot be undone
 * @param {(consent: Consent) => Promise<Child>} [question.effect] finds out what the action would do. Nobody can agree until that is shown.
 * @param {(consent: Consent) => Promise<Child>} act returns what it did
 */
export function ask({ title, text, verb, final, effect }, act) {
  // A dialog's close event comes late: after an action's next step, or after the next question.
  asking.abort();
  const dialog = /** @type {HTMLDialogElement} */ (byId('dialog')), closing = asking = new AbortController();
  let working = false, over = false, fields = /** @type {Record<string, string>} */ ({});
  let status = /** @type {Child} */ (undefined), foreseen = status;

  function close() {
    closing.abort();
    dialog.close();
  }

  /** @param {Event & { currentTarget: HTMLFormElement }} event */
  function follow({ currentTarget }) {
    fields = fieldsOf(currentTarget);
    draw();
  }

  const draw = () => closing.signal.aborted || render(dialog, h('form', { onsubmit: submitted(run), oninput: follow },
    h('h2', { id: 'dialog-title' }, title), foreseen, typeof text === 'function' ? text(fields) : text, status,
    // The safe choice comes first, and so has the focus.
    actions(
      h('button', { type: 'button', key: 'back', onclick: close }, working || over ? 'Close' : 'Go back'),
      !over && h(final ? 'button.danger' : 'button.primary', { 'aria-disabled': String(working) }, verb))));

  /** @param {string} progress */
  function report(progress) {
    status = h('p.loading', { role: 'status' }, progress);
    draw();
  }

  /**
   * @param {unknown} error
   * @param {boolean} acting
   */
  function fail(error, acting) {
    const [outcome, why] = explain(error, acting);
    if (acting && closing.signal.aborted) toast([outcome, ' ', why]);
    [working, over, status] = [false, !acting || error instanceof Shortfall, notice('bad', outcome, why)];
    draw();
    if (!closing.signal.aborted) dialog.querySelector('[role=alert]')?.scrollIntoView({ block: 'nearest' });
  }

  /** @param {Record<string, string>} typed */
  async function run(typed) {
    if (working || over) return;
    [working, fields] = [true, typed];
    report('Working…');
    try {
      toast(await act({ fields, closed: closing.signal, report }));
      if (!closing.signal.aborted) close();
    } catch (error) {
      fail(error, true);
    }
    reload();
  }

  // The last action's report must not pass for this one's.
  render(byId('toast'), []);
  render(dialog, []);
  draw();
  dialog.addEventListener('close', () => dialog.open || closing.abort(), { signal: closing.signal });
  dialog.showModal();
  if (!effect) return;
  working = true;
  report('Looking…');
  effect({ fields, closed: closing.signal, report }).then((found) => {
    [working, foreseen, status] = [false, h('div.effect', {}, found), undefined];
    draw();
  }, (error) => fail(error, false));
}
