// On a secured cluster, an unauthorized caller is refused, and its client reports why.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/fixture');
const { until } = require('../../lib/wait');

// Rust shows a code by its name.

/** Some clients are refused as they start, and some at their first call. */
const send = async (fixture, options) => (await fixture.open('producer', { skipSettings: true, ...options })).send('refused');
const receive = async (fixture, options) => (await fixture.open('simple', { skipSettings: true, ...options })).receive();

/** Checks that a call fails, and that the client reports the reason in the expected place. */
async function expectRefusal(fixture, call, reason, told = 'error') {
  await assert.rejects(call, told === 'error' ? reason : new RegExp(`^Error: ${fixture.driver.name}: `));
  if (told === 'log') await until(`${reason} in the client's log`, () => reason.test(fixture.driver.logs()), 500);
}

/** Checks that the topic has only the message that an allowed user sent, never yet delivered. */
async function expectUntouched(fixture) {
  const messages = await (await fixture.open('simple')).take(1);
  assert.deepEqual([bodies(messages), messages[0].attempt], [['allowed'], 1]);
  assert.equal((await fixture.cluster.describe('topic', fixture.name)).next_offset, 1);
}

module.exports = (scenario, language) => {
  scenario('a wrong secret, no credentials and plaintext are each refused by name', async (fixture) => {
    await (await fixture.create('normal')).send('allowed');
    await Promise.all([
      [{ secret: 'not the secret' }, /(40100|UNAUTHORIZED).*secret is wrong/],
      [{ accessKey: undefined }, /(40100|UNAUTHORIZED).*no credential/],
      ...language.plaintext ? [[{ tls: false }, /(40100|UNAUTHORIZED).*only over TLS/]] : [],
    ].flatMap(([options, reason]) => [send, receive].map((use) => expectRefusal(fixture, use(fixture, options), reason, language.routeRefusalIn))));
    await expectUntouched(fixture);
  });

  scenario('a missing grant is refused by name', async (fixture) => {
    await (await fixture.create('normal')).send('allowed');
    const { cluster, name } = fixture;
    const [stranger, sender, reader] = await Promise.all([
      cluster.userWithGrant('admin', 'elsewhere'), cluster.userWithGrant('send', name), cluster.userWithGrant('consume', name, '--group', 'another'),
    ]);
    await Promise.all([
      ...[send, receive].map((use) => expectRefusal(fixture, use(fixture, stranger), /(40300|FORBIDDEN).*no grant on topic/, language.routeRefusalIn)),
      expectRefusal(fixture, send(fixture, reader), /(40300|FORBIDDEN).*no send grant/, language.sendRefusalIn),
      assert.rejects(receive(fixture, sender), /(40300|FORBIDDEN).*no consume grant/),
      assert.rejects(receive(fixture, reader), /(40300|FORBIDDEN).*no consume grant/),
    ]);
    await expectUntouched(fixture);
  });

  if (language.push) {
    scenario('a push consumer with no grant on its group does not start', async (fixture) => {
      await (await fixture.create('normal')).send('allowed');
      const reader = await fixture.cluster.userWithGrant('consume', fixture.name, '--group', 'another');
      const reason = new RegExp(`no consume grant on group .?"${fixture.name}.?"`);
      // Java waits for its timeout three times.
      const timeout = /^(java|spring)/.test(language.name) ? { timeout: 5000 } : {};
      await expectRefusal(fixture, fixture.open('push', { ...reader, ...timeout }), reason, language.groupRefusalIn);
      await expectUntouched(fixture);
    });
  }

  scenario('a running producer outlasts a new secret for its grace, and not the loss of its grant', async (fixture) => {
    await fixture.create('normal');
    const user = await fixture.cluster.userWithGrant('send', fixture.name);
    const producer = await fixture.open('producer', user);
    await fixture.cluster.ferry('user', 'rotate', user.accessKey, '--grace', '1h');
    await producer.send('allowed');
    await fixture.cluster.ferry('user', 'revoke', user.accessKey, 'send', fixture.name);
    await expectRefusal(fixture, producer.send('refused'), /(40300|FORBIDDEN).*no send grant/, language.sendRefusalIn);
    await expectUntouched(fixture);
  });
};
