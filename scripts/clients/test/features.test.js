// Every feature, on topics that are made on first use, with each client's default TLS setting and no credentials.
const { Cluster } = require('../lib/cluster');
const { DefaultFixture } = require('../lib/fixture');

require('./suites/features')(new Cluster(), DefaultFixture);
