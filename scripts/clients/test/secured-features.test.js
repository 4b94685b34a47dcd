// Every feature on topics of its own type, over TLS, for users with one grant each; and what the others are told.
const { Scene } = require('../lib/scene');
const { SecuredCluster } = require('../lib/secured');

require('./suites/features')(new SecuredCluster(), Scene, 'refusals', 'echoed-route');
