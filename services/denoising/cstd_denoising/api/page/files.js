// What the user chose or dropped: a list of { file, path }.

import { counted } from "./status.js";

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
export const folderOf = (path) => path.slice(0, Math.max(path.lastIndexOf("/"), 0));
export const isOneFile = (files) => files.length === 1 && !folderOf(files[0].path);

/** The one file or folder that was given, if it was one. */
export function nameOf(files) {
  const tops = new Set(files.map(({ path }) => path.split("/")[0]));
  return tops.size === 1 ? [...tops][0] : null;
}

export const titleOf = (files) => nameOf(files) ?? counted(files.length, "file");

export const picked = (input) => [...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

export async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesUnder(entry) : [{ file: item.getAsFile(), path: item.getAsFile().name }];
  });
  return (await Promise.all(found)).flat();
}

async function filesUnder(entry) {
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), path: entry.fullPath.slice(1) }];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const child of batch) files.push(await filesUnder(child));
  }
  return files.flat();
}
