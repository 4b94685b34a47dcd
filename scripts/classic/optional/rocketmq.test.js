// The scenarios against real RocketMQ. Where it differs from Ferry, the scenario says how. Run by ../rocketmq.sh.
const { CLIENTS } = require('../lib/clients');
const { RocketMQSite } = require('../lib/rocketmq');
const { suite } = require('../lib/suite');

for (const client of CLIENTS) suite(`${client.name} on RocketMQ`, new RocketMQSite(), [client]);
