// Views describe elements, and render makes the document match. It keeps the elements
// that are there, so a refresh moves neither the focus nor a selection. A string only
// ever becomes a text node or an attribute's value.

/**
 * @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Props
 *   Attributes, and handlers such as onclick. A key distinguishes an element from its siblings.
 * @typedef {{ tag: string, props: Props, children: Child[] }} Tag
 * @typedef {Tag | string | false | null | undefined | Children} Child
 * @typedef {Child[]} Children
 */

/**
 * @param {string} name a tag and its classes, such as 'td.number'
 * @param {Props} props
 * @param {Child[]} children
 * @returns {Tag}
 */
export function h(name, props = {}, ...children) {
  const [tag, ...classes] = name.split('.');
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(' ') || undefined }, children };
}

/** Control characters, and those that would reorder the text around them. */
const UNSEEN = /(?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
export const visible = (text) => text.replace(UNSEEN, (unseen) => `\\u${unseen.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** @type {WeakMap<Node, Tag>} */
const described = new WeakMap();

/**
 * @param {Child} child
 * @returns {(Tag | string)[]}
 */
const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);

/** @param {Tag | string | undefined} child */
const identity = (child) => (typeof child === 'object' ? `${child.tag} ${child.props.key ?? child.props.class ?? ''}` : '');

/**
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const alike = identity(described.get(node));
    spare.set(alike, [...spare.get(alike) ?? [], node]);
  }
  const nodes = flatten(content).map((child) => update(spare.get(identity(child))?.shift() ?? create(child, parent), child));
  // Remove first, so that no remaining element is moved, which would lose the focus.
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, i) => parent.childNodes[i] === node || parent.insertBefore(node, parent.childNodes[i] ?? null));
}

/**
 * @param {Tag | string} child
 * @param {Element} parent
 */
function create(child, parent) {
  if (typeof child === 'string') return document.createTextNode('');
  const drawn = child.tag === 'svg' || parent instanceof SVGElement;
  return drawn ? document.createElementNS('http://www.w3.org/2000/svg', child.tag) : document.createElement(child.tag);
}

/**
 * @param {ChildNode} node
 * @param {Tag | string} child
 */
function update(node, child) {
  if (typeof child === 'string') {
    const text = visible(child);
    if (node.nodeValue !== text) node.nodeValue = text;
    return node;
  }
  const element = /** @type {Element} */ (node);
  const before = described.get(element)?.props ?? {};
  described.set(element, child);
  // A select needs its options before its value.
  render(element, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    // The user changes this one too, so the last description does not tell what it is now.
    if (name === 'checked') Object.assign(element, { checked: Boolean(value) });
    if (value === before[name] || name === 'key' || name === 'checked') continue;
    if (name.startsWith('on') || name === 'value') Object.assign(element, { [name]: value ?? '' });
    else if (value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : String(value));
  }
  return element;
}

/**
 * A part of a view that has state of its own, such as a selection. Its content is made anew at each
 * render, and when it calls redraw.
 * @param {string} name a tag and its classes
 * @param {() => Child} content
 * @returns {Tag}
 */
export const stateful = (name, content) => ({ ...h(name), get children() { return [content()]; } });

/** Draws the view again, without loading it. */
export function redraw() {
  const app = byId('app');
  for (const part of app.children) render(part, described.get(part)?.children);
}

/** @param {HTMLFormElement} form */
export const fieldsOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Returns a submit handler that passes on a form's fields, in place of sending them.
 * @param {(fields: Record<string, string>) => unknown} take
 * @returns {(event: SubmitEvent & { target: HTMLFormElement }) => void}
 */
export const submitted = (take) => (event) => {
  event.preventDefault();
  take(fieldsOf(event.target));
};
