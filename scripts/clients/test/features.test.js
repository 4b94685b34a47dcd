// Every feature, with each client's default TLS setting and no credentials.
const { Cluster } = require('../lib/cluster');

require('./suites/features')(new Cluster());
