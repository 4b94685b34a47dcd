const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  { ignores: ['python/.venv', '*/target'] },
  js.configs.recommended,
  {
    languageOptions: { sourceType: 'commonjs', globals: globals.node },
    rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
];
