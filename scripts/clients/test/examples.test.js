// The examples in the documentation are these programs, and they run.
const assert = require('node:assert/strict');
const { execFile, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');
const { after, before, describe, test } = require('node:test');
const { promisify } = require('node:util');

// Read HOME before lib/cluster replaces it.
const { HOME } = process.env;

const { Cluster } = require('../lib/cluster');
const { CLIENTS } = require('../lib/languages');
const { WAIT_TIMEOUT_MS, until } = require('../lib/wait');

const PRINTED = 'order 42 is unpaid\n';
/** The files under each heading of the page, by the language of their listing. */
const LISTINGS = {
  Java: { java: 'java/Example.java' },
  Spring: { properties: 'spring/example.properties', java: 'spring/Example.java' },
  Python: { python: 'python/example.py' },
  Node: { js: 'example.js' },
};

const read = (file) => fs.readFileSync(path.join(__dirname, '..', file), 'utf8');
const listingsOf = (text) => [...text.matchAll(/^```(\w+)\n(.*?)^```$/gms)].map(([, tag, listing]) => [tag, listing]);

describe('examples', () => {
  const cluster = new Cluster();
  const backlog = async () => (await cluster.describe('group', 'billing')).backlog;
  let options;

  before(async () => {
    await cluster.grow(3);
    options = { env: { ...process.env, HOME: cluster.folder, FERRY_SERVER: (await cluster.follower()).address }, timeout: WAIT_TIMEOUT_MS };
  });
  after(() => cluster.stop());

  for (const [heading, files] of Object.entries(LISTINGS)) {
    test(`${heading}: the page shows the program whole`, () => {
      const section = read('../../docs/from-rocketmq.md').split(/^#+ /m).find((text) => text.startsWith(`${heading}\n`));
      assert.deepEqual(listingsOf(section), Object.entries(files).map(([tag, file]) => [tag, read(file)]));
    });
  }

  for (const { name, command } of CLIENTS.filter((client) => /^(java|python|node)/.test(client.name))) {
    test(`${name}: it runs, and exits`, async () => {
      const [program, ...args] = command('example', cluster.folder);
      const { stdout } = await promisify(execFile)(program, args, options);
      assert.equal(stdout, PRINTED);
      assert.equal(await backlog(), 0);
    });
  }

  test('README: its lines install the client in an empty folder, and send', async () => {
    const listings = listingsOf(read('../../README.md'));
    const [, program] = listings.find(([tag]) => tag === 'js');
    const [, lines] = listings.find(([tag, listing]) => tag === 'sh' && listing.includes('npm install'));
    const cwd = fs.mkdtempSync(path.join(cluster.folder, 'readme-'));
    // The address is all that changes.
    assert.equal(program.split('127.0.0.1:8081').length, 2);
    fs.writeFileSync(path.join(cwd, lines.match(/^node (\S+)$/m)[1]), program.replace('127.0.0.1:8081', options.env.FERRY_SERVER));
    const npm = {
      npm_config_userconfig: path.join(HOME, '.npmrc'), npm_config_cache: path.join(HOME, '.npm'),
      npm_config_prefer_offline: 'true', npm_config_audit: 'false', npm_config_update_notifier: 'false',
    };
    await promisify(execFile)('sh', ['-ec', lines], { ...options, cwd, env: { ...npm, ...options.env } });
    const received = await cluster.ferry('receive', 'orders', '--group', 'billing');
    assert.deepEqual(received.map(({ body }) => `${body}\n`), [PRINTED]);
  });

  // This goes last, since the poll of a killed listener could take another's message.
  for (const { command } of CLIENTS.filter(({ name }) => name === 'spring')) {
    test('spring: it runs, and goes on listening', async (t) => {
      const [program, ...args] = command('example', cluster.folder);
      const application = spawn(program, args, { ...options, killSignal: 'SIGKILL' });
      const exited = once(application, 'close');
      t.after(() => application.kill('SIGKILL') && exited);
      let stdout = '', stderr = '';
      application.stdout.on('data', (text) => (stdout += text));
      application.stderr.on('data', (text) => (stderr += text));
      await until('its output', () => stdout.endsWith('\n') || application.exitCode !== null);
      assert.equal(stdout, PRINTED, stderr);
      await until('its ack', async () => (await backlog()) === 0, 500);
      assert.equal(application.exitCode, null);
    });
  }
});
