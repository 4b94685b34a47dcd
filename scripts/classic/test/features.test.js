// Every scenario, for every client that has its feature. SECURED names the client that gets a secured cluster.
// SPLIT lists the clusters whose topics are on two shards: plain (the default), secured, plain,secured or none.
const { describe } = require('node:test');

const { CLIENTS } = require('../lib/clients');
const { SecuredSite, Site } = require('../lib/site');
const { suite } = require('../lib/suite');

const secured = ({ name }) => name === (process.env.SECURED ?? 'java5');
const [plain, guarded] = ['plain', 'secured'].map((name) => ({ split: (process.env.SPLIT ?? 'plain').split(',').includes(name) }));
const shards = ({ split }) => (split ? ' and two shards' : '');

describe('classic clients', { concurrency: true }, () => {
  suite(`on three nodes${shards(plain)}`, new Site(plain), CLIENTS.filter((client) => !secured(client)));
  suite(`on three secured nodes${shards(guarded)}`, new SecuredSite(guarded), CLIENTS.filter(secured));
});
