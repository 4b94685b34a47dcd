// The address of a view: #/SECTION/NAME?QUERY. All that a view shows follows from it.

/**
 * @typedef {{ section: string, name: string, query: Record<string, string> }} Route
 * @typedef {Record<string, string | number | undefined>} Query
 */

/** @returns {Route} */
export function currentRoute() {
  const [, section, name, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { section: section || 'overview', name: decoded(name), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} name */
function decoded(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name; // Such as %DLQ%billing, typed as it is.
  }
}

/**
 * @param {string} section
 * @param {string} name
 * @param {Query} query whose empty values are left out
 */
export function href(section, name = '', query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== '');
  const search = String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${search && `?${search}`}`;
}

/**
 * Returns a route's address with some of its query changed.
 * @param {Route} route
 * @param {Query} changes
 */
export const amended = (route, changes) => href(route.section, route.name, { ...route.query, ...changes });

/** @param {string} address */
export function go(address) {
  if (address === location.hash) reload();
  else location.hash = address;
}

/** Reloads the current view. */
export const reload = () => dispatchEvent(new Event('reload'));

/**
 * Reads a whole number from a query, which anyone may have typed.
 * @param {string | undefined} text
 */
export const wholeNumber = (text) => (/^\d{1,15}$/.test(text ?? '') ? Number(text) : undefined);
