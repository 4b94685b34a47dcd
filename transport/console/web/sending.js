// Sending a test message, with the fields that its topic's type takes.
import { call, newIdempotencyKey, refused } from './api.js';
import { Shortfall, ask } from './dialog.js';
import { h } from './dom.js';
import { TYPED, area, button, choice, code, field, messageLink } from './parts.js';

/**
 * Each type of message, and the field that makes one.
 * @type {Record<string, { label: string, field?: [label: string, props: import('./dom.js').Props & { name: string }] }>}
 */
const TYPES = {
  normal: { label: 'Normal' },
  fifo: { label: 'FIFO', field: ['Message group', { name: 'message_group' }] },
  delay: { label: 'Delayed', field: ['Delay', { name: 'delay', placeholder: '30s, 5m or 2h' }] },
  lite: { label: 'Lite', field: ['Lite topic', { name: 'lite_topic' }] },
  priority: { label: 'Priority', field: ['Priority', { name: 'priority', type: 'number', min: 0, max: 9, placeholder: '0 to 9, the highest' }] },
  transaction: { label: 'Transaction' },
};

/** @param {string} text */
const linesOf = (text) => text.split('\n').map((line) => line.trim()).filter(Boolean);

/** @param {string} text */
function propertiesOf(text) {
  const properties = new Map();
  for (const line of linesOf(text)) {
    const [, name, value] = /^([^=]+?)\s*=\s*(.*)$/s.exec(line) ?? [];
    if (!name) throw new Error(`the property “${line}” is not of the form name=value`);
    if (properties.has(name)) throw new Error(`the property “${name}” is there twice; keep one`);
    properties.set(name, value);
  }
  return Object.fromEntries(properties);
}

/** @param {Ferry.Topic} topic */
export const sendButton = ({ name: topic, type: fixed }) => button('Send a message', () => {
  // One key for the dialog, so that another try after a lost answer sends no second message.
  const idempotencyKey = newIdempotencyKey();
  const typeOf = (/** @type {Record<string, string>} */ { type = 'normal' }) => (fixed === 'mixed' ? type : fixed);
  ask({
    title: 'Send a message', verb: 'Send',
    text(fields) {
      const type = typeOf(fields), own = TYPES[type].field;
      return [
        h('p', {}, 'Every group that reads ', code(topic), ' gets it like any other message', type === 'transaction' && ', once you commit it on its page', '.'),
        area('Body', { name: 'body', rows: 5, required: true }),
        h('div.fields', {},
          fixed === 'mixed' && choice('Type', { name: 'type' }, Object.entries(TYPES).map(([name, { label }]) => [name, label])),
          own && field(own[0], { ...TYPED, ...own[1], required: true }),
          field('Tag', { ...TYPED, name: 'tag' })),
        h('div.fields', {},
          area('Keys, one a line', { name: 'keys', rows: 2, placeholder: 'order-42' }),
          area('Properties, one a line', { name: 'properties', rows: 2, placeholder: 'region=eu' })),
      ];
    },
  }, async ({ fields }) => {
    const type = typeOf(fields), [label, own] = TYPES[type].field ?? [];
    const message = { topic, body: fields.body, tag: fields.tag.trim(), keys: linesOf(fields.keys), properties: propertiesOf(fields.properties) };
    if (own && !fields[own.name].trim()) throw new Error(`${label} is blank; give one`);
    const receipt = await call('send', { ...message, ...own && { [own.name]: fields[own.name].trim() } }, { idempotencyKey, query: { transaction: type === 'transaction' } })
      .catch((error) => Promise.reject(refused(error, 'ALREADY_EXISTS')
        ? new Shortfall('An earlier try was stored.', 'Its answer was lost. What you have changed since was not sent.') : error));
    return [receipt.duplicate ? 'An earlier try had sent ' : 'Sent ', messageLink(receipt.message_id, topic), ` to ${topic}.`];
  });
});
