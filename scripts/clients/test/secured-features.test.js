// Every feature on topics of its own type that have two shards, over TLS, for users with one grant each; and the
// errors that other users get.
const { ShardedFixture } = require('../lib/fixture');
const { SecuredCluster } = require('../lib/secured');

require('./suites/features')(new SecuredCluster(), ShardedFixture, 'refusals', 'echoed-route');
