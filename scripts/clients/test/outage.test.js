// Clients that were given one node outlive it, and each of the others.
const { Cluster } = require('../lib/cluster');
const { LANGUAGES } = require('../lib/languages');

const cluster = new Cluster();
require('./suites/outage')(cluster, LANGUAGES.map((language) => ({ language, title: 'given one node', accessPoint: () => cluster.nodes[0].address })));
