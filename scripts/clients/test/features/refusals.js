// On a secured cluster: a caller that may not is stopped, and its client says why.
const assert = require('node:assert/strict');

const { bodies } = require('../../lib/scene');
const { until } = require('../../lib/wait');

// Rust shows a code by its name.

/** Some clients are refused as they start, and some at their first call. */
const send = async (scene, options) => (await scene.open('producer', { hasty: true, ...options })).send('refused');
const receive = async (scene, options) => (await scene.open('simple', { hasty: true, ...options })).receive();

/** Checks that a call fails, and that the reason is told where it should be. */
async function expectRefusal(scene, call, reason, told = 'error') {
  await assert.rejects(call, told === 'error' ? reason : new RegExp(`^Error: ${scene.driver.name}: `));
  if (told === 'log') await until(`${reason} in the client's log`, () => reason.test(scene.driver.logs()), 500);
}

/** Checks that the topic has only the message that an allowed user sent, never yet delivered. */
async function expectUntouched(scene) {
  const messages = await (await scene.open('simple')).take(1);
  assert.deepEqual([bodies(messages), messages[0].attempt], [['allowed'], 1]);
  assert.equal((await scene.cluster.describe('topic', scene.name)).next_offset, 1);
}

module.exports = (scenario, language) => {
  scenario('a wrong secret, no credentials and plaintext are each refused by name', async (scene) => {
    await (await scene.create('normal')).send('allowed');
    await Promise.all([
      [{ secret: 'not the secret' }, /(40100|UNAUTHORIZED).*secret is wrong/],
      [{ accessKey: undefined }, /(40100|UNAUTHORIZED).*no credential/],
      ...language.plaintext ? [[{ tls: false }, /(40100|UNAUTHORIZED).*only over TLS/]] : [],
    ].flatMap(([options, reason]) => [send, receive].map((use) => expectRefusal(scene, use(scene, options), reason, language.tellsRouteRefusal))));
    await expectUntouched(scene);
  });

  scenario('a missing grant is refused by name', async (scene) => {
    await (await scene.create('normal')).send('allowed');
    const { cluster, name } = scene;
    const [stranger, sender, reader] = await Promise.all([
      cluster.userWho('admin', 'elsewhere'), cluster.userWho('send', name), cluster.userWho('consume', name, '--group', 'another'),
    ]);
    await Promise.all([
      ...[send, receive].map((use) => expectRefusal(scene, use(scene, stranger), /(40300|FORBIDDEN).*no grant on topic/, language.tellsRouteRefusal)),
      expectRefusal(scene, send(scene, reader), /(40300|FORBIDDEN).*no send grant/, language.tellsSendRefusal),
      assert.rejects(receive(scene, sender), /(40300|FORBIDDEN).*no consume grant/),
      assert.rejects(receive(scene, reader), /(40300|FORBIDDEN).*no consume grant/),
    ]);
    await expectUntouched(scene);
  });

  if (language.push) {
    scenario('a push consumer with no grant on its group does not start', async (scene) => {
      await (await scene.create('normal')).send('allowed');
      const reader = await scene.cluster.userWho('consume', scene.name, '--group', 'another');
      const reason = new RegExp(`no consume grant on group .?"${scene.name}.?"`);
      // Java waits out its time-out three times.
      const timeout = /^(java|spring)/.test(language.name) ? { timeout: 5000 } : {};
      await expectRefusal(scene, scene.open('push', { ...reader, ...timeout }), reason, language.tellsGroupRefusal);
      await expectUntouched(scene);
    });
  }

  scenario('a running producer outlasts a new secret for its grace, and not the loss of its grant', async (scene) => {
    await scene.create('normal');
    const user = await scene.cluster.userWho('send', scene.name);
    const producer = await scene.open('producer', user);
    await scene.cluster.ferry('user', 'rotate', user.accessKey, '--grace', '1h');
    await producer.send('allowed');
    await scene.cluster.ferry('user', 'revoke', user.accessKey, 'send', scene.name);
    await expectRefusal(scene, producer.send('refused'), /(40300|FORBIDDEN).*no send grant/, language.tellsSendRefusal);
    await expectUntouched(scene);
  });
};
