// The official clients: what each can do, and how to run a program on it.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const versions = require('./versions');

/**
 * @typedef {'error' | 'log' | 'nowhere'} ReportedIn
 *
 * @typedef {object} Language
 * @property {string} name
 * @property {boolean} fullDriver its driver has all that the client has, and so can run the feature suite
 * @property {boolean} push has a push consumer
 * @property {boolean} changes can change a message's invisible time
 * @property {boolean} recalls
 * @property {boolean} priority
 * @property {boolean} lite has lite messages, and a lite push consumer
 * @property {boolean} liteSimple has a lite simple consumer
 * @property {boolean} liteOffsets can say where a lite subscription starts
 * @property {boolean} suspends can put a lite message off without spending an attempt
 * @property {boolean} plaintext can do without TLS, in every kind of client
 * @property {boolean} severalKeys can give a message more than one key
 * @property {boolean} exactDue is given a due time, and not a delay from which it makes one
 * @property {string[]} addsProperties what it adds to a message's own
 * @property {boolean} decidesAgain can end a transaction more than once
 * @property {boolean} countsRetries raises the attempt number when it retries in memory
 * @property {boolean} handlesEviction drops a lite topic when told that it has lost it
 * @property {boolean} resends sends a message again by itself, after an error
 * @property {'soon' | 'late' | 'never'} checksResume when a producer gets transaction checks again, after every node has restarted
 * @property {Record<'kill' | 'restart', string[]>} mayFail the calls that can fail if they are under way as their node goes
 * @property {boolean} takesList copes with an access point of several addresses, of which one is dead
 * @property {boolean} listsOverTLS can use several IPs over TLS, from a route or, if it takesList, as its access point
 * @property {ReportedIn} routeRefusalIn where it says why it was refused a route
 * @property {ReportedIn} sendRefusalIn where it says why a send was refused
 * @property {ReportedIn} groupRefusalIn where it says why a push consumer was refused its group
 * @property {(program: 'driver' | 'example', home: string) => string[]} command home takes the client's logs
 */

/** @param {string} file */
const local = (file) => path.join(__dirname, '..', file);

/**
 * @param {string[]} classPath
 * @param {{ driver: string, example: string }} classes
 * @param {string[]} options for the JVM
 * @returns {Language['command']}
 */
const jvm = (classPath, classes, ...options) => (program, home) => {
  // The client looks up this machine's name. With a hosts file, Java asks no name server.
  const hosts = path.join(home, 'hosts');
  fs.writeFileSync(hosts, `127.0.0.1 localhost ${os.hostname()}\n`);
  return [
    'java', `-Djdk.net.hosts.file=${hosts}`, `-Duser.home=${home}`, `-Djava.io.tmpdir=${home}`,
    // The run is too short to repay the optimising compiler.
    '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-XX:-UsePerfData',
    ...options, '-cp', classPath.map(local).join(path.delimiter), classes[program],
  ];
};

/** @param {string} version */
const java = (version, driver = 'ferry.Driver') => jvm(['java/target/classes', `java/target/${version}/*`], { driver, example: 'Example' });

/** @type {Language['command']} */
const spring = (program, home) => jvm(
  ['spring/target/classes', 'java/target/classes', `spring/target/${versions.starter}/*`],
  { driver: 'ferry.spring.SpringDriver', example: 'shop.Example' },
  `-Dlogback.configurationFile=${local('spring/logback.xml')}`, '-Dspring.main.banner-mode=off',
  ...program === 'example' ? [`-Dspring.config.location=${local('spring/example.properties')}`, `-Dlogging.config=${local('spring/logback.xml')}`] : [],
)(program, home);

/** @param {string} version */
const javaName = (version) => `java${version.replaceAll('.', '')}`;

/** @param {string} version */
const oldJavaIsFrom = (version) => versions.oldJava.localeCompare(version, 'en', { numeric: true }) >= 0;

/** No client retries these calls. 'begin' sends a half message, and 'end' commits it or rolls it back. */
const NEVER_RETRIED = ['receive', 'ack', 'recall', 'end'];
const BEGINS_ONCE = { mayFail: { kill: [...NEVER_RETRIED, 'begin'], restart: [] } };

/**
 * Java has every feature, so the others are described by their differences from it.
 * @type {Language}
 */
const JAVA = {
  name: 'java', fullDriver: true,
  push: true, changes: true, recalls: true, priority: true, lite: true, liteSimple: true, liteOffsets: true, suspends: true,
  plaintext: true, severalKeys: true, exactDue: true, addsProperties: [], decidesAgain: true, countsRetries: true, handlesEviction: true,
  resends: true, checksResume: 'soon', mayFail: { kill: NEVER_RETRIED, restart: [] },
  takesList: true, listsOverTLS: true, routeRefusalIn: 'error', sendRefusalIn: 'error', groupRefusalIn: 'log',
  command: java(versions.java, 'ferry.LiteDriver'),
};

/** Lite topics and priorities came with the protocol of Java 5.2. */
const OLDER_PROTOCOL = { priority: false, lite: false, liteSimple: false, liteOffsets: false, suspends: false };

/**
 * The clients that have every kind of message, and a push consumer.
 * @type {Language[]}
 */
const LANGUAGES = [
  JAVA,
  {
    ...JAVA, name: 'python', liteOffsets: false, suspends: false, countsRetries: false, handlesEviction: false,
    listsOverTLS: false, routeRefusalIn: 'log', groupRefusalIn: 'nowhere',
    command: (program) => [local('python/.venv/bin/python'), local('python/loopback.py'), local(`python/${program}.py`)],
  },
  {
    ...JAVA, ...BEGINS_ONCE, name: 'node', liteSimple: false, handlesEviction: false, takesList: false, groupRefusalIn: 'error',
    command: (program) => [process.execPath, '--require', local('loopback.js'), local(`${program}.js`)],
  },
];

/** @type {Language} */
const RUST = {
  ...JAVA, ...OLDER_PROTOCOL, name: 'rust', push: false, changes: false, recalls: false, decidesAgain: false, takesList: false, listsOverTLS: false,
  // Its HTTP/2 library also fails the next call on a connection that is closing gracefully.
  resends: false, checksResume: 'never', mayFail: { kill: [...NEVER_RETRIED, 'send', 'begin'], restart: [...NEVER_RETRIED, 'send', 'begin'] },
  command: () => [local('rust/target/debug/driver')],
};

/** @type {Language} */
const GO = { ...JAVA, name: 'go', fullDriver: false, lite: false, checksResume: 'late', command: () => [local('go/target/driver')] };

/** @type {Language[]} */
const EVERY_CLIENT = [
  ...LANGUAGES,
  {
    ...JAVA, ...OLDER_PROTOCOL, ...oldJavaIsFrom('5.0.8') ? {} : BEGINS_ONCE,
    name: javaName(versions.oldJava), recalls: oldJavaIsFrom('5.0.8'), plaintext: oldJavaIsFrom('5.0.5'),
    // The jar of 5.0.8 finds no logger, and so writes no log.
    groupRefusalIn: versions.oldJava === '5.0.8' ? 'nowhere' : 'log',
    command: java(versions.oldJava),
  },
  {
    ...JAVA, ...OLDER_PROTOCOL, ...BEGINS_ONCE, name: 'spring', recalls: false, plaintext: false, severalKeys: false, exactDue: false,
    addsProperties: ['rocketmq_KEYS', 'contentType', 'id', 'timestamp'], sendRefusalIn: 'log',
    command: spring,
  },
  RUST,
  GO,
];

const chosen = process.env.CLIENTS?.split(',') ?? EVERY_CLIENT.map(({ name }) => name);

/** The clients that run the feature and outage suites. */
const CLIENTS = chosen.map((name) => {
  const client = EVERY_CLIENT.find((language) => language.name === name);
  if (!client) throw new Error(`CLIENTS names ${name}, which is none of ${EVERY_CLIENT.map((language) => language.name).join(', ')}`);
  return client;
});

/**
 * Two more clients, whose push consumers behave differently.
 * @type {Pick<Language, 'name' | 'command'>[]}
 */
const PUSH_ONLY = [
  GO,
  { name: javaName(versions.newAttemptIdJava), command: java(versions.newAttemptIdJava) },
];

module.exports = { CLIENTS, LANGUAGES, PUSH_ONLY };
