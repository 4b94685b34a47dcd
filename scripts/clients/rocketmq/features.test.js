// The scenarios of test/features, run against RocketMQ. A scenario that needs a Ferry command is skipped, and
// one that meets a known difference must fail on it.
const assert = require('node:assert/strict');
const { after, before, describe, test } = require('node:test');

const { Driver } = require('../lib/driver');
const { LANGUAGES } = require('../lib/languages');
const { NeedsFerry, RocketMQFixture, folder } = require('./fixture');

const FEATURES = ['sending', 'push', 'transactions', 'lite'];

/** The error that a scenario must end in, by a part of its title. */
const DIFFERENT = [
  ['a message group has one message out', /[ab]2 of/],
  ['node: the highest priority', /not match with topic accept message types/],
  ['tag and SQL filters', /50001/],
  ['a lite subscription starts where', /'n0'/],
];

/** Why a scenario is left out. Each would fail only after a long wait, or in varying ways. */
const LEFT_OUT = [
  ['node: a FIFO push consumer retries', 'this client cannot read a list of back-offs'],
  ['node: a lite push consumer forwards', 'this client cannot read a list of back-offs'],
  ['when its holder is killed', 'RocketMQ takes two minutes to notice'],
  ['a suspend puts off', 'RocketMQ repeats the message'],
  ['a lite simple consumer', 'RocketMQ 5.5.0 has none'],
];

const lookUp = (table, name) => table.find(([part]) => name.includes(part))?.[1];

for (const language of LANGUAGES) {
  describe(language.name, { concurrency: true }, () => {
    let driver;
    before(() => (driver = new Driver(language, folder)));
    after(() => driver.kill());

    const scenario = (title, runScenario) => test(`${language.name}: ${title}`, async (t) => {
      const [reason, failure] = [lookUp(LEFT_OUT, t.name), lookUp(DIFFERENT, t.name)];
      if (reason) return t.skip(`left out: ${reason}`);
      const finished = runScenario(new RocketMQFixture(driver), t);
      if (failure) {
        await assert.rejects(finished, failure);
        return t.skip('differs, as documented');
      }
      await finished.catch((error) => {
        if (!(error instanceof NeedsFerry)) throw error;
        t.skip(`needs ${error.message}`);
      });
    });
    for (const feature of FEATURES) require(`../test/features/${feature}`)(scenario, language);
  });
}
