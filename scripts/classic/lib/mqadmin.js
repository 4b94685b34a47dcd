// RocketMQ's command line, from rocketmq-tools.
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { promisify } = require('node:util');

const { WAIT_TIMEOUT_MS } = require('../../clients/lib/wait');

const { java } = require('./clients');

/**
 * Runs a command, and returns all that it prints. It exits 0 even when it fails, so check the text.
 * @param {{ folder: string, nameServers: string }} site
 * @param {string[]} command
 */
async function mqadmin({ folder, nameServers }, ...command) {
  const home = fs.mkdtempSync(path.join(folder, 'mqadmin-'));
  const [program, ...args] = java('mqadmin', home, `-Drocketmq.home.dir=${home}`, '-Drmq.logback.configurationFile=rmq.tools.logback.xml',
    'org.apache.rocketmq.tools.command.MQAdminStartup', ...command, '-n', nameServers);
  const { stdout, stderr } = await promisify(execFile)(program, args, { timeout: WAIT_TIMEOUT_MS });
  return stdout + stderr;
}

module.exports = { mqadmin };
