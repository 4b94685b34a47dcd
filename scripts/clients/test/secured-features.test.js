// Every feature over TLS, for users with one grant each; and what the others are told.
const { SecuredCluster } = require('../lib/secured');

require('./suites/features')(new SecuredCluster(), 'refusals', 'echoed-route');
