// The changes to schedules. Each is a button that asks first.
import { call, newIdempotencyKey } from './api.js';
import { textOf } from './body.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { exactDuration, plural } from './format.js';
import { TYPED, area, button, code, field } from './parts.js';
import { go, href } from './route.js';

/** @param {Ferry.Schedule} schedule */
export const pauseButton = ({ name, paused, overdue }) => button(paused ? 'Resume' : 'Pause', () => ask(paused ? {
  title: 'Resume this schedule?', verb: 'Resume',
  text: h('p', {}, code(name), ' fires again. ', overdue > 0 ? `One message goes at once, for the ${plural(overdue, 'tick')} that it has not fired.` : 'No tick is overdue.'),
} : {
  title: 'Pause this schedule?', verb: 'Pause',
  text: h('p', {}, code(name), ' sends nothing until you resume it. The ticks in between then fire as one message.'),
}, async () => {
  if ((await call('get-schedule', { schedule: name })).paused !== paused) return `${name} was already ${paused ? 'running' : 'paused'}.`;
  await call(paused ? 'resume-schedule' : 'pause-schedule', { schedule: name });
  return `${paused ? 'Resumed' : 'Paused'} ${name}.`;
}));

/** @param {Ferry.Schedule} schedule */
export const triggerButton = ({ name, topic }) => button('Trigger', () => {
  // One key for the dialog, so that another try after a lost answer sends no second message.
  const idempotencyKey = newIdempotencyKey();
  ask({
    title: 'Trigger this schedule?', verb: 'Send it now',
    text: h('p', {}, 'The message of ', code(name), ' enters ', code(topic), ' now, even if the schedule is paused. Its ticks stay as they are.'),
  }, async () => `Sent ${(await call('trigger-schedule', { schedule: name }, { idempotencyKey })).message_id} to ${topic}.`);
});

/** @param {Ferry.Schedule} schedule */
export const deleteButton = ({ name }) => button('Delete', () => ask({
  title: 'Delete this schedule?', verb: 'Delete', final: true,
  text: h('p', {}, code(name), ' never fires again. The messages that it has sent stay. This cannot be undone.'),
}, async ({ closed }) => {
  await call('delete-schedule', { schedule: name });
  if (!closed.aborted) go(href('schedules'));
  return `Deleted ${name}.`;
}));

/** @typedef {Record<'topic' | 'cron' | 'zone' | 'every' | 'tag' | 'body', string>} Definition */

/** @type {Definition} */
const BLANK = { topic: '', cron: '', zone: '', every: '', tag: '', body: '' };

/**
 * @param {Definition} values
 * @param {string} [bodyNote] for a body that the form cannot show
 */
const definitionFields = ({ topic, cron, zone, every, tag, body }, bodyNote) => [
  h('div.fields', {},
    field('Topic', { ...TYPED, name: 'topic', value: topic, required: true }),
    field('Tag', { ...TYPED, name: 'tag', value: tag })),
  h('div.fields', {},
    field('Cron expression', { ...TYPED, name: 'cron', value: cron, placeholder: '30 2 * * *' }),
    field('Its time zone', { ...TYPED, name: 'zone', value: zone, placeholder: 'UTC' }),
    field('Or every', { ...TYPED, name: 'every', value: every, placeholder: '15m' })),
  area('Body', { name: 'body', value: body, rows: 4, required: !bodyNote, placeholder: bodyNote }),
];

/**
 * Returns the fields that differ from before, so that what the form cannot show stays as it is.
 * @param {Record<string, string>} fields
 * @param {Definition} before
 */
function changes(fields, before) {
  const [topic, cron, zone, every] = [fields.topic, fields.cron, fields.zone, fields.every].map((text) => text.trim());
  if (Boolean(cron) === Boolean(every)) throw new Error('give either a cron expression or an interval');
  const after = { topic, tag: fields.tag, body: fields.body, ...cron ? { cron, zone } : { every } };
  return Object.fromEntries(Object.entries(after).filter(([name, value]) => value !== before[/** @type {keyof Definition} */ (name)]));
}

/** @param {string} [topic] */
export const createButton = (topic = '') => button('New schedule', () => ask({
  title: 'New schedule', verb: 'Create',
  text: [field('Name', { ...TYPED, name: 'name', required: true }), definitionFields({ ...BLANK, topic })],
}, async ({ fields, closed }) => {
  const { name } = await call('create-schedule', { name: fields.name.trim(), ...changes(fields, BLANK) });
  if (!closed.aborted) go(href('schedules', name));
  return `Created ${name}.`;
}));

/** @param {Ferry.Schedule} schedule */
export const editButton = (schedule) => button('Edit', () => {
  const { name, topic, cron = '', zone = '', every_ms: every, tag } = schedule, text = textOf(schedule);
  // A text area turns every line ending into \n.
  const before = { topic, cron, zone, every: every ? exactDuration(every) : '', tag, body: text?.replace(/\r\n?/g, '\n') ?? '' };
  const bodyNote = text === undefined ? `It is ${schedule.partly_hidden ? 'hidden by your grants' : 'binary'}. Leave this empty to keep it.` : undefined;
  ask({ title: 'Edit this schedule', verb: 'Save', text: definitionFields(before, bodyNote) }, async ({ fields }) => {
    const changed = changes(fields, before);
    if (Object.keys(changed).length === 0) return 'Nothing was changed.';
    await call('update-schedule', { schedule: name, ...changed });
    return `Saved ${name}.`;
  });
});
