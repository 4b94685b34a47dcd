// Clients with credentials survive the loss of each node over TLS, directly and through a load balancer.
const { SecuredCluster } = require('../lib/secured');

require('./suites/outage')(new SecuredCluster(), { balancer: ['java', 'python', 'node', 'rust'], oneNode: ['java', 'node'] });
