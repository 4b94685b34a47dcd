// Laying JSON out. Only the space between tokens changes, since parsing and writing it again would round
// large numbers, reorder and merge keys, and rewrite escapes.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/** Indentation makes deep nesting grow with the square of its length. */
const LONGEST = 4 << 20;

/**
 * Returns nothing unless the text is a JSON object or array.
 * @param {string} text
 */
export function formatJSON(text) {
  try {
    if (!(JSON.parse(text) instanceof Object)) return undefined;
  } catch {
    return undefined;
  }
  let formatted = '', depth = 0;
  const newLine = () => `\n${'  '.repeat(depth)}`;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === '{' || token === '[') depth++;
    if (token === '}' || token === ']') depth--;
    if (token === '{' || token === '[' || token === ',') formatted += token + newLine();
    else if (token === '}' || token === ']') formatted += newLine() + token;
    else if (token === ':') formatted += ': ';
    else formatted += token.startsWith('"') ? token : token.replace(/\s/g, '');
    if (formatted.length > LONGEST) return undefined;
  }
  return formatted;
}
