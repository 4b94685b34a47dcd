// The pieces that views are made of.
import { h, submitted } from './dom.js';
import { count, moment, relative } from './format.js';
import { amended, go, href } from './route.js';

/**
 * @import { Child, Props } from './dom.js'
 * @import { Query, Route } from './route.js'
 * @typedef {'good' | 'warn' | 'bad' | 'info' | 'plain'} Tone
 * @typedef {{ label: string, control: Child, order?: 'ascending' | 'descending' }} Head A column's heading that can be pressed.
 */

/** The rows of one page. */
export const PAGE = 50;

/** The attributes of a field for names and code, which a phone must not correct. */
export const TYPED = { autocomplete: 'off', autocapitalize: 'none', spellcheck: 'false' };

/**
 * @param {string} section
 * @param {string} name
 * @param {Child} label
 */
export const link = (section, name, label = name) => h('a', { href: href(section, name) }, label);

/**
 * @param {string} id
 * @param {string} topic
 */
export const messageLink = (id, topic) => h('a.code', { href: href('search', '', { q: id, topic }) }, id);

/**
 * Marks text that a user chose.
 * @param {string} text
 */
export const code = (text) => h('bdi.code', {}, text);

/**
 * Shows the commands that a node's sentence has in backquotes.
 * @param {string} text
 */
export const withCode = (text) => text.split('`').map((part, i) => (i % 2 ? code(part) : part));

/** @param {string[]} texts */
export const chips = (texts) => texts.filter(Boolean).map((text) => h('bdi.chip', {}, text));

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/** @param {number} value */
export const figure = (value) => (value === 0 ? h('span.muted', {}, '0') : count(value));

/** @param {Ferry.Time} time */
export const when = (time) => h('time', { datetime: time }, moment(Date.parse(time)), ' ', h('span.muted', {}, relative(Date.parse(time))));

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const button = (label, onclick) => h('button', { type: 'button', key: label, onclick }, label);

/** @param {Child[]} buttons */
export const actions = (...buttons) => h('div.actions', {}, buttons);

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[]} text
 */
export const notice = (tone, title, ...text) => h(`div.notice.${tone}`, { role: tone === 'bad' && 'alert' }, h('b', {}, title), ' ', text);

/**
 * @param {string} title
 * @param {Child[]} hint
 */
export const empty = (title, ...hint) => h('div.empty', {}, h('b', {}, title), h('p', {}, hint));

/** @param {Child[]} text */
export const footnote = (...text) => h('p.footnote', {}, text);

/**
 * @param {string} title
 * @param {Child} tools
 * @param {Child[]} content
 */
export const card = (title, tools, ...content) =>
  h('section.card', { key: title, 'aria-label': title }, h('div.card-head', {}, h('h2', {}, title), tools), content);

/** @param {Record<string, Child>} values */
export const stats = (values) => definitions('dl.stats', Object.entries(values));

/**
 * Leaves out a name that has no value.
 * @param {Record<string, Child>} values
 */
export const facts = (values) =>
  definitions('dl.facts', Object.entries(values).filter(([, value]) => (Array.isArray(value) ? value.length > 0 : value)));

/**
 * @param {string} tag
 * @param {[string, Child][]} entries
 */
const definitions = (tag, entries) => h(tag, {}, entries.map(([name, value]) => h('div', { key: name }, h('dt', {}, name), h('dd', {}, value))));

/**
 * Where it is too narrow for columns, each row becomes a card, and each cell gets its heading as a label.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {[heading: string | Head, cell: (row: Row) => Child, kind?: 'number' | 'wide' | 'tools' | 'check'][]} columns
 */
export function table(rows, keyOf, columns) {
  /** @type {Head[]} */
  const heads = columns.map(([heading]) => (typeof heading === 'string' ? { label: heading, control: undefined } : heading));
  return h('div.table', {}, h('table', {},
    h('thead', {}, h('tr', {}, heads.map(({ label, control, order }, i) => h('th', { scope: 'col', class: columns[i][2], 'aria-sort': order }, control ?? label)))),
    h('tbody', {}, rows.map((row) => h('tr', { key: keyOf(row) },
      columns.map(([, cell, kind], i) => h('td', { class: kind, 'data-label': heads[i].label }, cell(row))))))));
}

/**
 * A heading that links to its list, sorted by that column.
 * @param {string} label
 * @param {string} address
 * @param {Head['order'] | false} [order] if the list is sorted by this column now
 * @returns {Head}
 */
export const sortHead = (label, address, order) => ({ label, control: h('a.sort', { href: address }, label), order: order || undefined });

/**
 * @param {string} label for those who cannot see the row
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} change
 */
export const checkBox = (label, checked, change) =>
  h('input', { type: 'checkbox', 'aria-label': label, checked, onchange: ({ target }) => change(target.checked) });

/**
 * Links that switch between a few forms of one view.
 * @param {string} name
 * @param {[label: string, address: string, current: boolean][]} choices
 */
export const segments = (name, choices) => h('nav.segments', { 'aria-label': name },
  choices.map(([label, address, current]) => h('a', { key: label, href: address, 'aria-current': current && 'true' }, label)));

/**
 * The cluster's lists page only forward, so earlier page tokens are remembered.
 * @type {Map<string, string>}
 */
const previousPages = new Map();

/**
 * @param {Route} route whose place in the list is its query's page and skip
 * @param {Query | undefined} next
 * @param {Child} summary
 */
export function pager(route, next, summary) {
  const [here, first] = [amended(route, {}), amended(route, { page: '', skip: '' })];
  const [following, previous] = [next && amended(route, next), previousPages.get(here)];
  if (following) previousPages.set(following, here);
  /**
   * @param {string} label
   * @param {string | false | undefined} address
   */
  const step = (label, address) => address && h('a.button', { key: label, href: address }, label);
  const steps = [step('First', here !== first && previous !== first && first), step('Previous', previous), step('Next', following)];
  return (summary || steps.some(Boolean)) && h('nav.pager', { 'aria-label': 'Pages' }, h('span.muted', {}, summary), steps);
}

/**
 * A form that narrows a list by one field of its query.
 * @param {Route} route
 * @param {string} name
 * @param {string} label
 */
export function filter(route, name, label) {
  return h('form.filter', { onsubmit: submitted((fields) => go(amended(route, { ...fields, page: '' }))) },
    h('input', { type: 'search', name, value: route.query[name] ?? '', placeholder: label, 'aria-label': label, autocomplete: 'off' }),
    h('button', {}, 'Filter'));
}

/**
 * @param {string} label
 * @param {Props} props
 */
export const field = (label, props) => h('label.field', { key: label }, h('span', {}, label), h('input', props));

/**
 * @param {Props} props
 * @param {[value: string | number, label: string][]} options
 */
export const select = (props, options) => h('select', props, options.map(([value, label]) => h('option', { value }, label)));

/**
 * A select with a label, to stand among fields.
 * @param {string} label
 * @param {Props} props
 * @param {Parameters<typeof select>[1]} options
 */
export const choice = (label, props, options) => h('label.field', { key: label }, h('span', {}, label), select({ 'aria-label': label, ...props }, options));

/**
 * A field of several lines.
 * @param {string} label
 * @param {Props} props
 */
export const area = (label, props) => h('label.field.lines', { key: label }, h('span', {}, label), h('textarea', { ...TYPED, ...props }));
