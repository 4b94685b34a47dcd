// Saving a file from the page.

/**
 * Saves data under a type and a name that nothing will run.
 * @param {BlobPart[]} parts
 * @param {string} name
 * @param {'bin' | 'gz' | 'jsonl'} extension
 */
export function download(parts, name, extension) {
  const anchor = document.createElement('a');
  anchor.href = URL.createObjectURL(new Blob(parts, { type: 'application/octet-stream' }));
  anchor.download = `${name.replace(/[^\w-]/g, '_')}.${extension}`;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}
