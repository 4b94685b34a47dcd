// The sign-in form of a secured node.
import { signIn } from '../api.js';
import { h, render, submitted } from '../dom.js';
import { sentence } from '../format.js';
import { field, notice } from '../parts.js';

/**
 * Shows the form until the user has signed in, and then takes it away, with the secret in it.
 * @param {HTMLElement} root
 * @returns {Promise<void>}
 */
export function askToSignIn(root) {
  return new Promise((resolve) => {
    const onsubmit = submitted(async ({ key, secret }) => {
      try {
        // A pasted secret often has a stray space or newline.
        await signIn(key.trim(), secret.trim());
        render(root, []);
        resolve();
      } catch (error) {
        draw(notice('bad', 'You are not signed in.', sentence(error)));
      }
    });
    /** @param {import('../dom.js').Child} problem */
    const draw = (problem) => render(root, h('main.alone', {}, h('form.card.sign-in', { method: 'post', onsubmit },
      h('h1.brand', {}, h('img', { src: 'console/icon.svg', alt: '' }), 'Sign in to Ferry'),
      problem,
      field('Access key', { name: 'key', required: true, autocomplete: 'username', autocapitalize: 'none', spellcheck: 'false' }),
      field('Secret', { name: 'secret', type: 'password', required: true, autocomplete: 'current-password' }),
      h('button.primary', {}, 'Sign in'),
      h('p.muted', {}, 'Your access key is your user\'s name. The session lasts as long as this tab, and at most 12 hours.'))));
    draw(undefined);
    root.querySelector('input')?.focus();
  });
}
