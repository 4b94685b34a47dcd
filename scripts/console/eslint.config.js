// The paths are from the repository's root, where lint.sh runs it.
const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' } },
  { files: ['transport/console/**/*.js'], languageOptions: { sourceType: 'module', globals: globals.browser } },
  // Tests hand functions to the page, so they speak of both worlds.
  { files: ['scripts/console/**/*.js'], languageOptions: { sourceType: 'commonjs', globals: { ...globals.node, ...globals.browser } } },
];
