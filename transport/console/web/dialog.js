// Asking before an action, and saying how it went.
import { refused } from './api.js';
import { byId, h, render, submitted } from './dom.js';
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

/** @param {string} text */
export function toast(text) {
  render(byId('toast'), h('p', {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(byId('toast'), []), TOAST_MS);
}

/**
 * Runs an action once the user agrees. A failure stays in the dialog, for another try.
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.text
 * @param {string} question.verb
 * @param {boolean} [question.final] it cannot be undone
 * @param {(consent: Consent) => Promise<string>} act returns what it did
 */
export function ask({ title, text, verb, final }, act) {
  // A dialog's close event comes late: after an action's next step, or after the next question.
  asking.abort();
  const dialog = /** @type {HTMLDialogElement} */ (byId('dialog')), closing = asking = new AbortController();
  let working = false;

  function close() {
    closing.abort();
    dialog.close();
  }

  /** @param {Child} status */
  const draw = (status) => closing.signal.aborted || render(dialog, h('form', { onsubmit: submitted(run) },
    h('h2', { id: 'dialog-title' }, title), text, status,
    // The safe choice comes first, and so has the focus.
    actions(
      h('button', { type: 'button', key: 'back', onclick: close }, working ? 'Close' : 'Go back'),
      h(final ? 'button.danger' : 'button.primary', { 'aria-disabled': String(working) }, verb))));

  /** @param {Record<string, string>} fields */
  async function run(fields) {
    if (working) return;
    working = true;
    /** @param {string} progress */
    const report = (progress) => draw(h('p.loading', { role: 'status' }, progress));
    report('Working…');
    try {
      toast(await act({ fields, closed: closing.signal, report }));
      if (!closing.signal.aborted) close();
    } catch (error) {
      working = false;
      const outcome = refused(error, 'OUTCOME_UNKNOWN', 'UNREACHABLE') ? 'This may or may not have been done.' : 'That did not work.';
      if (closing.signal.aborted) toast(`${outcome} ${sentence(error)}`);
      draw(notice('bad', outcome, sentence(error)));
    }
    reload();
  }

  render(dialog, []);
  draw(undefined);
  dialog.addEventListener('close', () => dialog.open || closing.abort(), { signal: closing.signal });
  dialog.showModal();
}
