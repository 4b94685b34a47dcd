// Over TLS, Python's route names its access point, so it makes no second channel.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/fixture');

module.exports = (scenario, language) => {
  if (language.name !== 'python') return;

  scenario('clients start outside the main thread, though their routes come early', async (fixture) => {
    await fixture.create('normal');
    await (await fixture.open('producer', { preempted: true })).send('hello');
    assert.deepEqual(bodies(await (await fixture.open('push', { preempted: true })).called(1)), ['hello']);
  });
};
