// Clients with credentials outlive each leader over TLS, directly and through a load balancer.
const { test } = require('node:test');

const { LANGUAGES } = require('../lib/languages');
const { SecuredCluster } = require('../lib/secured');

const cluster = new SecuredCluster();
const ways = LANGUAGES.flatMap((language) => {
  const named = language.listsOverTLS ? undefined : cluster.knowingTheName(language);
  const own = [{ language: named ?? language, title: 'through a load balancer' }];
  if (language.listsOverTLS) own.push({ language, title: 'given one node', accessPoint: () => cluster.nodes[0].address });
  else if (named) own.push({ language: named, title: 'given one name for all nodes', accessPoint: () => cluster.nameOfAll });
  else test(`${language.name}, given one name for all nodes`, { skip: 'it takes Linux, and unshare for a hosts file of its own' });
  return own;
});
require('./suites/outage')(cluster, ways);
