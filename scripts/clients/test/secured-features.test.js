// Every feature on topics of its own type, over TLS, for users with one grant each; and the errors that other
// users get.
const { Fixture } = require('../lib/fixture');
const { SecuredCluster } = require('../lib/secured');

require('./suites/features')(new SecuredCluster(), Fixture, 'refusals', 'echoed-route');
