// Clients survive the loss of each node, on their default TLS setting.
const { DeployedCluster } = require('../lib/deployed');

require('./suites/outage')(new DeployedCluster(), { oneNode: ['java', 'python', 'node'] });
