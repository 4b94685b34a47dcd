// Showing a message's body, which may be anything, and saving it.
import { toast } from './dialog.js';
import { h, redraw, stateful } from './dom.js';
import { download } from './download.js';
import { sentence, size } from './format.js';
import { formatJSON } from './json.js';
import { actions, button, chips, notice, select } from './parts.js';

const EXCERPT = 120;

/** How much of a body a view asks for: for a table's cell, and to show by itself. */
export const EXCERPT_BYTES = 512, SHOWN_BYTES = 8 << 10;

/** The bytes that are shown at first, and after "Show more". */
const MOST_SHOWN = { text: [SHOWN_BYTES, 1 << 20], hex: [512, 64 << 10] };

/**
 * By their labels for TextDecoder. A body does not say which it is in, so the user chooses.
 * @type {Record<string, string>}
 */
const CHARSETS = {
  'utf-8': 'UTF-8', 'hex': 'Hex', 'gb18030': 'GBK or GB18030', 'big5': 'Big5', 'shift_jis': 'Shift_JIS', 'euc-jp': 'EUC-JP', 'euc-kr': 'EUC-KR',
  'utf-16le': 'UTF-16LE', 'utf-16be': 'UTF-16BE', 'windows-1252': 'Latin-1 or Windows-1252', 'iso-8859-15': 'Latin-9', 'iso-8859-2': 'Latin-2',
  'windows-1250': 'Windows-1250', 'windows-1251': 'Windows-1251', 'koi8-r': 'KOI8-R', 'windows-1253': 'Windows-1253', 'windows-1254': 'Windows-1254',
  'windows-1255': 'Windows-1255', 'windows-1256': 'Windows-1256', 'windows-1258': 'Windows-1258', 'windows-874': 'Windows-874',
};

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
  const lines = [], width = matchMedia('(max-width: 40rem)').matches ? 8 : 16;
  for (let at = 0; at < bytes.length; at += width) {
    const line = [...bytes.subarray(at, at + width)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const ascii = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : '.')).join('');
    lines.push(`${at.toString(16).padStart(4, '0')}  ${hex.padEnd(3 * width)} ${ascii}`);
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
 * How the user has chosen to see bodies, by their names. Only the last that was read whole is kept.
 * @type {Map<string, { charset?: string, raw?: boolean, whole?: Ferry.Body }>}
 */
const choices = new Map();

/**
 * Decodes bytes, and says whether they are valid in that character set.
 * @param {Uint8Array} bytes
 * @param {string} charset
 * @param {boolean} cut it may end in half a character
 */
function decode(bytes, charset, cut) {
  const attempt = (/** @type {boolean} */ fatal) => new TextDecoder(charset, { fatal }).decode(bytes, { stream: cut });
  try {
    return { text: attempt(true), valid: true };
  } catch {
    return { text: attempt(false), valid: false };
  }
}

/**
 * @param {Ferry.Body & { topic?: string, stored_at?: Ferry.Time, updated?: Ferry.Time }} message
 * @param {string} name for the file that it is saved in
 * @param {() => Promise<Ferry.Body>} readWhole
 */
export function bodyView(message, name, readWhole) {
  const key = `${name} ${message.topic} ${message.stored_at ?? message.updated} ${message.body_bytes}`, binary = textOf(message) === undefined;
  /** @param {NonNullable<ReturnType<typeof choices.get>>} change */
  function choose(change) {
    if (change.whole) for (const other of choices.values()) delete other.whole;
    choices.set(key, { ...choices.get(key), ...change });
    redraw();
  }
  const save = () => readWhole().then((whole) => download([bytesOf(whole)], name, whole.compressed ? 'gz' : 'bin'),
    (error) => toast(`The body was not saved. ${sentence(error)}`));
  // One that is too large to unpack comes back compressed, and then the start is the best that can be shown.
  const more = () => readWhole().then((whole) => choose({ whole: whole.compressed ? message : whole }), (error) => toast(`The body was not read. ${sentence(error)}`));

  return stateful('div.body', () => {
    const { charset = binary ? 'hex' : 'utf-8', raw, whole } = choices.get(key) ?? {}, hex = charset === 'hex';
    const all = bytesOf(whole ?? message), bytes = all.subarray(0, MOST_SHOWN[hex ? 'hex' : 'text'][whole ? 1 : 0]);
    const cut = Boolean((whole ?? message).body_cut) || bytes.length < all.length;
    const { text, valid } = hex ? { text: hexDump(bytes), valid: true } : decode(bytes, charset, cut), json = hex || cut ? undefined : formatJSON(text);
    const notes = [json ? 'JSON' : hex && binary ? 'Binary' : 'Text', size(message.body_bytes ?? 0),
      message.gzip && !message.compressed && 'compressed, and shown unpacked', cut && 'only the start is shown'];
    return [
      h('div.body-head', {}, h('span.muted', {}, notes.filter(Boolean).join(' · ')), actions(
        select({ 'aria-label': 'Character set', value: charset, onchange: ({ target }) => choose({ charset: target.value }) }, Object.entries(CHARSETS)),
        json && h('button', { type: 'button', key: 'raw', 'aria-pressed': String(Boolean(raw)), onclick: () => choose({ raw: !raw }) }, 'Raw'),
        cut && !whole && button('Show more', more), button('Save the body', save))),
      !valid && notice('warn', `This is not ${CHARSETS[charset]}.`, 'Bytes that do not fit are shown as \ufffd.'),
      h('pre', { tabindex: 0, role: 'group', 'aria-label': 'Body' }, raw ? text : json ?? text),
    ];
  });
}
