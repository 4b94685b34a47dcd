// An application that runs until the test ends.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const path = require('node:path');

const { until } = require('../../clients/lib/wait');

/**
 * Starts a program with the site's name servers, and returns the lines that it prints once there are count.
 * @param {import('node:test').TestContext} t
 * @param {{ folder: string, nameServers: string }} site
 * @param {(home: string) => string[]} command
 * @param {number} count
 */
async function printedBy(t, { folder, nameServers }, command, count) {
  const home = fs.mkdtempSync(path.join(folder, 'program-'));
  const [program, ...args] = command(home);
  const child = spawn(program, args, { env: { ...process.env, HOME: home, NAMESRV_ADDR: nameServers } });
  const exited = once(child, 'close');
  t.after(() => child.kill('SIGKILL') && exited);
  const log = path.join(home, 'stderr.log');
  child.stderr.pipe(fs.createWriteStream(log));
  let printed = '';
  child.stdout.on('data', (text) => (printed += text));
  await until(`${count} lines from the program that logs to ${log}`, () => printed.split('\n').length > count || child.exitCode !== null);
  return printed.split('\n').slice(0, -1);
}

module.exports = { printedBy };
