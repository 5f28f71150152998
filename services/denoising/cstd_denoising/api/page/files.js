// What the user chose or dropped: a list of { file, path, namesake }.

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

/** `namesake` marks the files of a dropped thing whose name another one has too. */
export async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const names = items.map((item) => item.getAsFile().name);
  const found = items.map(async (item, n) => {
    const entry = item.webkitGetAsEntry();
    const plain = names[n].replace(/ \(\d+\)(?=\.|$)/, ""); // Chromium calls the second anat "anat (1)".
    const namesake = names.some((other, m) => m !== n && other === plain);
    const files = entry ? await filesUnder(entry) : [{ file: item.getAsFile(), path: names[n] }];
    return files.map((one) => ({ ...one, namesake }));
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
