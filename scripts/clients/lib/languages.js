// The official clients: what each can do, and how to run a program on it.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

/**
 * @typedef {'error' | 'log' | 'nowhere'} Told
 *
 * @typedef {object} Language
 * @property {string} name
 * @property {boolean} takesList takes several addresses as its access point
 * @property {boolean} liteSimple has a lite simple consumer
 * @property {boolean} liteOffsets can say where a lite subscription starts
 * @property {boolean} suspends can put a lite message off without spending an attempt
 * @property {boolean} countsRetries raises the attempt number when it retries in memory
 * @property {boolean} heedsEviction drops a lite topic when told that it has lost it
 * @property {boolean} listsOverTLS can use several IPs over TLS, from a route or, if it takesList, as its access point
 * @property {Told} tellsRouteRefusal where it says why it was refused a route
 * @property {Told} tellsGroupRefusal where it says why a push consumer was refused its group
 * @property {(program: 'driver' | 'example', home: string) => string[]} command home takes the client's logs
 */

/** @param {string} file */
const local = (file) => path.join(__dirname, '..', file);

/**
 * @param {string} folder has the programs and their jars
 * @returns {Language['command']}
 */
const java = (folder) => (program, home) => {
  // The client looks up this machine's name. With a hosts file, Java asks no name server.
  const hosts = path.join(home, 'hosts');
  fs.writeFileSync(hosts, `127.0.0.1 localhost ${os.hostname()}\n`);
  return [
    'java', `-Djdk.net.hosts.file=${hosts}`, `-Duser.home=${home}`, `-Djava.io.tmpdir=${home}`,
    // The run is too short to repay the optimising compiler.
    '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-XX:-UsePerfData',
    '-cp', [local(`${folder}/target/classes`), local(`${folder}/target/dependency/*`)].join(path.delimiter),
    program === 'driver' ? 'Driver' : 'Example',
  ];
};

/** @type {Language[]} */
const LANGUAGES = [
  {
    name: 'java', takesList: true, liteSimple: true, liteOffsets: true, suspends: true, countsRetries: true, heedsEviction: true,
    listsOverTLS: true, tellsRouteRefusal: 'error', tellsGroupRefusal: 'log',
    command: java('java'),
  },
  {
    name: 'python', takesList: true, liteSimple: true, liteOffsets: false, suspends: false, countsRetries: false, heedsEviction: false,
    listsOverTLS: false, tellsRouteRefusal: 'log', tellsGroupRefusal: 'nowhere',
    command: (program) => [local('python/.venv/bin/python'), local('python/loopback.py'), local(`python/${program}.py`)],
  },
  {
    name: 'node', takesList: false, liteSimple: false, liteOffsets: true, suspends: true, countsRetries: true, heedsEviction: false,
    listsOverTLS: true, tellsRouteRefusal: 'error', tellsGroupRefusal: 'error',
    command: (program) => [process.execPath, local(`${program}.js`)],
  },
];

/**
 * Two more, whose drivers have only a push consumer.
 * @type {Pick<Language, 'name' | 'command'>[]}
 */
const PUSH_ONLY = [
  { name: 'go', command: () => [local('go/target/driver')] },
  { name: 'java508', command: java('java-5.0') },
];

module.exports = { LANGUAGES, PUSH_ONLY };
