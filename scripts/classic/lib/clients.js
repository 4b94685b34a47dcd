// The classic clients: what each can do, and how to run a program on it.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');

const { LANGUAGES } = require('../../clients/lib/languages');

/**
 * @typedef {object} Classic
 * @property {string} name
 * @property {string[]} codecs
 * @property {boolean} tls
 * @property {boolean} v5 has timers, recall, POP and namespaceV2
 * @property {boolean} litePull has the lite pull consumer. Go has one that polls and acks.
 * @property {boolean} assigns
 * @property {boolean} manualPull can pull from a given offset, with no lite pull consumer
 * @property {boolean} reusesMessages lets the application send one Message object twice
 * @property {boolean} routeInterval can refresh its routes more often
 * @property {(program: 'driver' | 'example', home: string) => string[]} command home takes the client's logs
 */

/** @param {string} file */
const local = (file) => path.join(__dirname, '..', file);

/**
 * Returns the command that runs a class on the jars of a profile of pom.xml.
 * @param {string} profile
 * @param {string} home takes the logs
 * @param {string[]} rest options for the JVM, the class, and its arguments
 */
function java(profile, home, ...rest) {
  // With a hosts file Java asks no DNS server, so it cannot reach the web service that it asks for a name server.
  const hosts = path.join(home, 'hosts');
  fs.writeFileSync(hosts, `127.0.0.1 localhost ${os.hostname()}\n`);
  return [
    'java', `-Djdk.net.hosts.file=${hosts}`, `-Duser.home=${home}`, `-Djava.io.tmpdir=${home}`, '-Duser.timezone=UTC',
    // The run is too short to repay the optimising compiler.
    '-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC', '-XX:-UsePerfData',
    '-cp', [`target/${profile}/classes`, `target/${profile}/*`].map(local).join(path.delimiter), ...rest,
  ];
}

/** Keeps Spring's own output off the standard output. */
const QUIET_SPRING = [
  `-Dlogback.configurationFile=${local('../clients/spring/logback.xml')}`,
  '-Dorg.springframework.boot.logging.LoggingSystem=none', '-Dspring.main.banner-mode=off',
];

/** @type {(profile: string) => Classic['command']} */
const plainJava = (profile) => (program, home) => java(profile, home, program === 'driver' ? 'ferry.Driver' : 'Example');

/** @type {Classic} */
const JAVA5 = {
  name: 'java5', codecs: ['ZLIB', 'LZ4', 'ZSTD'], tls: true, v5: true, litePull: true, assigns: true, manualPull: true,
  reusesMessages: true, routeInterval: true, command: plainJava('java5'),
};

/** @type {Classic} */
const JAVA4 = { ...JAVA5, name: 'java4', v5: false, command: plainJava('java4') };

/** @type {Classic} */
const SPRING = {
  ...JAVA5, name: 'spring', assigns: false, manualPull: false, reusesMessages: false,
  command: (program, home) => java('spring', home, ...QUIET_SPRING, ...program === 'driver'
    ? ['ferry.spring.SpringDriver']
    : [`-Dspring.config.location=${local('spring/example.properties')}`, 'shop.Example']),
};

/** @type {Classic} */
const GO = {
  ...JAVA4, name: 'go', codecs: ['ZLIB'], tls: false, litePull: false, assigns: false, routeInterval: false,
  command: (program) => [local(`target/go/${program}`)],
};

const EVERY_CLIENT = [JAVA4, JAVA5, SPRING, GO];

/** The clients that CLASSIC names, or all. */
const CLIENTS = process.env.CLASSIC?.split(',').map((name) => {
  const client = EVERY_CLIENT.find((each) => each.name === name);
  if (!client) throw new Error(`CLASSIC names ${name}, which is none of ${EVERY_CLIENT.map((each) => each.name).join(', ')}`);
  return client;
}) ?? EVERY_CLIENT;

/** The official gRPC client that stands for the other protocol. */
const GRPC = /** @type {typeof LANGUAGES[0]} */ (LANGUAGES.find(({ name }) => name === 'node'));

module.exports = { CLIENTS, GO, GRPC, JAVA4, JAVA5, QUIET_SPRING, SPRING, java, local };
