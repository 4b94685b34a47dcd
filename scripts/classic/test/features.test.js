// Every scenario, for every client that has its feature. SECURED names the client that gets a secured cluster.
const { describe } = require('node:test');

const { CLIENTS } = require('../lib/clients');
const { SecuredSite, Site } = require('../lib/site');
const { suite } = require('../lib/suite');

const secured = ({ name }) => name === (process.env.SECURED ?? 'java5');

describe('classic clients', { concurrency: true }, () => {
  suite('on three nodes', new Site(), CLIENTS.filter((client) => !secured(client)));
  suite('on three secured nodes', new SecuredSite(), CLIENTS.filter(secured));
});
