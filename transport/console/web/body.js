// Showing a message's body, which may be anything, and saving it.
import { call } from './api.js';
import { toast } from './dialog.js';
import { h } from './dom.js';
import { sentence, size } from './format.js';
import { button } from './parts.js';

const EXCERPT = 120, BYTES_A_LINE = 16;

/** @param {string} base64 */
const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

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
 * @param {Ferry.Body} body
 */
export function excerpt({ text, size: bytes }) {
  if (text === undefined) return h('span.muted', {}, `Binary, ${size(bytes)}`);
  return h('bdi.code.excerpt', {}, text.length > EXCERPT ? `${text.slice(0, EXCERPT)}…` : text);
}

/**
 * @param {Ferry.Found} copy
 * @param {Ferry.FindRequest} request the search that found it
 */
export function bodyView(copy, request) {
  const { text, bytes = '', cut, inflated, size: stored } = copy.delivery.message.body;
  const notes = [text === undefined ? 'Binary' : 'Text', size(stored), inflated && 'compressed, and shown unpacked', cut && 'only the start is shown'];
  const save = () => download(copy, request).catch((error) => toast(`The body was not saved. ${sentence(error)}`));
  return h('div.body', {},
    h('div.body-head', {}, h('span.muted', {}, notes.filter(Boolean).join(' · ')), button('Save the body', save)),
    h('pre', { tabindex: 0, role: 'group', 'aria-label': 'Body' }, text ?? hexDump(bytesOf(bytes))));
}

/**
 * Saves the bytes as they are stored, under a type and a name that nothing will run.
 * @param {Ferry.Found} copy
 * @param {Ferry.FindRequest} request
 */
async function download({ delivery: { message, topic, storedMs }, twin }, request) {
  let { page } = request;
  do {
    const { found, nextPage } = await call('FindMessages', { ...request, page }, { wholeBodies: true });
    const same = found.find(({ delivery: other, twin: its }) =>
      other.message.id === message.id && its === twin && other.topic === topic && other.storedMs === storedMs);
    if (same) {
      const anchor = document.createElement('a');
      anchor.href = URL.createObjectURL(new Blob([bytesOf(same.delivery.message.body.whole ?? '')], { type: 'application/octet-stream' }));
      anchor.download = `${message.id.replace(/[^\w-]/g, '_')}.${message.gzip ? 'gz' : 'bin'}`;
      anchor.click();
      URL.revokeObjectURL(anchor.href);
      return;
    }
    page = nextPage;
  } while (page);
  throw new Error('the message is no longer stored');
}
