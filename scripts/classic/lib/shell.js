// One JVM that runs many of mqadmin's commands, since each would take a second to start.
const { spawn } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');

const { java } = require('./clients');

/**
 * Returns a function that runs a command, and gives all that it printed. Run one at a time.
 * @param {import('node:test').TestContext} t
 * @param {{ folder: string, nameServers: string }} site
 * @param {string} profile
 */
function startShell(t, { folder, nameServers }, profile) {
  const home = fs.mkdtempSync(path.join(folder, `${profile}-`));
  fs.mkdirSync(path.join(home, 'conf'));
  fs.writeFileSync(path.join(home, 'conf', 'logback_tools.xml'), '<configuration/>');
  const [program, ...args] = java(profile, home, `-Drocketmq.home.dir=${home}`, 'ferry.Shell');
  const child = spawn(program, args, { stdio: ['pipe', 'pipe', 'inherit'] });
  t.after(() => child.kill('SIGKILL'));
  const answers = readline.createInterface(child.stdout)[Symbol.asyncIterator]();
  return async (/** @type {string[]} */ ...command) => {
    child.stdin.write(`${JSON.stringify([...command, '-n', nameServers])}\n`);
    const { done, value } = await answers.next();
    if (done) throw new Error(`mqadmin exited in ${command.join(' ')}`);
    fs.appendFileSync(path.join(home, 'printed.log'), `$ mqadmin ${command.join(' ')}\n${JSON.parse(value)}\n`);
    return /** @type {string} */ (JSON.parse(value));
  };
}

module.exports = { startShell };
