// Showing a message's body, which may be anything, and saving it.
import { toast } from './dialog.js';
import { h } from './dom.js';
import { sentence, size } from './format.js';
import { button, chips } from './parts.js';

const EXCERPT = 120, BYTES_A_LINE = 16, BINARY_SHOWN = 512;

/** How much of a body a view asks for: for a table's cell, and to show by itself. */
export const EXCERPT_BYTES = 512, SHOWN_BYTES = 8 << 10;

/** @param {Ferry.Body} message */
const bytesOf = ({ body, body_base64: base64 = '' }) =>
  (body === undefined ? Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)) : new TextEncoder().encode(body));

/**
 * Returns nothing for a binary body, even one that happens to be UTF-8.
 * @param {Ferry.Body} message
 */
export const textOf = ({ body }) => (body?.includes('\0') ? undefined : body);

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += BYTES_A_LINE) {
    const line = [...bytes.subarray(at, at + BYTES_A_LINE)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const ascii = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : '.')).join('');
    lines.push(`${at.toString(16).padStart(4, '0')}  ${hex.padEnd(3 * BYTES_A_LINE)} ${ascii}`);
  }
  return lines.join('\n');
}

/**
 * The start of a body, for a table's cell.
 * @param {Ferry.Body} message
 */
export function excerpt(message) {
  const text = textOf(message);
  if (text === undefined) return h('span.muted', {}, `Binary, ${size(message.body_bytes ?? 0)}`);
  return h('bdi.code.excerpt', {}, text.length > EXCERPT ? `${text.slice(0, EXCERPT)}…` : text);
}

/**
 * What a message says of itself, beside its body.
 * @param {Ferry.Labels} message
 */
export const labelsOf = ({ keys, tag, message_group: group = '', lite_topic: lite = '', priority, properties }) => ({
  'Keys': chips(keys), 'Tag': chips([tag]), 'Message group': chips([group]), 'Lite topic': chips([lite]), 'Priority': priority?.toString(),
  'Properties': chips(Object.entries(properties).map(([name, value]) => `${name}=${value}`)),
});

/**
 * @param {Ferry.Body} message
 * @param {string} name for the file that it is saved in
 * @param {() => Promise<Ferry.Body>} readWhole
 */
export function bodyView(message, name, readWhole) {
  const text = textOf(message), bytes = bytesOf(message), cut = message.body_cut || (text === undefined ? bytes.length > BINARY_SHOWN : text.length > SHOWN_BYTES);
  const notes = [text === undefined ? 'Binary' : 'Text', size(message.body_bytes ?? 0),
    message.gzip && !message.compressed && 'compressed, and shown unpacked', cut && 'only the start is shown'];
  const save = () => readWhole().then((whole) => download(whole, name), (error) => toast(`The body was not saved. ${sentence(error)}`));
  return h('div.body', {},
    h('div.body-head', {}, h('span.muted', {}, notes.filter(Boolean).join(' · ')), button('Save the body', save)),
    h('pre', { tabindex: 0, role: 'group', 'aria-label': 'Body' }, text?.slice(0, SHOWN_BYTES) ?? hexDump(bytes.subarray(0, BINARY_SHOWN))));
}

/**
 * Saves a body under a type and a name that nothing will run.
 * @param {Ferry.Body} message
 * @param {string} name
 */
function download(message, name) {
  const anchor = document.createElement('a');
  anchor.href = URL.createObjectURL(new Blob([bytesOf(message)], { type: 'application/octet-stream' }));
  anchor.download = `${name.replace(/[^\w-]/g, '_')}.${message.compressed ? 'gz' : 'bin'}`;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}
