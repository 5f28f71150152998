// Several files travel as one zip. The service opens no archive inside another, so zips are opened here.

import { naturally } from "./files.js";
import { Problem } from "./status.js";

const ZIP = /\.zip$/i;
const MOST_BYTES = 2 ** 32; // Twice what a service takes by default.
const { BlobReader, BlobWriter, ZipReader, ZipWriter, configure } = globalThis.zip;

configure({ useWebWorkers: false }); // They would be made from blobs, which the page's policy forbids.

export const isTar = ({ path }) => /\.(tar|tar\.gz|tgz)$/i.test(path);

/** Each file as { path, size, read, namesake }. A zip counts as a folder of its name, and is unpacked as it is read. */
export async function unpacked(files) {
  if (!files.length) throw new Problem("That holds no files. Choose a folder with images in it.");
  const members = [];
  for (const { file, path, namesake } of files) {
    const inside = ZIP.test(path) ? await inZip(file, path) : [{ path, size: file.size, read: () => file }];
    members.push(inside.map((member) => ({ ...member, namesake })));
  }
  return members.flat().sort((a, b) => naturally(a.path, b.path));
}

async function inZip(file, path) {
  const damaged = () => Promise.reject(new Problem(`${path} is truncated, damaged or not a zip.`));
  const entries = await new ZipReader(new BlobReader(file)).getEntries().catch(damaged);
  if (entries.some((entry) => entry.encrypted)) throw new Problem(`${path} is protected by a password. Unpack it first.`);
  return entries
    .filter((entry) => !entry.directory)
    .map((entry) => ({
      path: `${path.replace(ZIP, "")}/${entry.filename.replaceAll("\\", "/")}`,
      size: entry.uncompressedSize,
      read: () => entry.getData(new BlobWriter(), { checkSignature: true }).catch(damaged),
    }));
}

export async function zipped(members, advance = () => {}) {
  if (members.reduce((sum, { size }) => sum + size, 0) > MOST_BYTES) {
    throw new Problem("That is too much for one upload. Choose one study, or use the cstd command.");
  }
  const writer = new ZipWriter(new BlobWriter(), { level: 0 });
  const copies = new Map();
  for (const [n, { path, read }] of members.entries()) {
    advance(n);
    const copy = copies.get(path) ?? 0;
    copies.set(path, copy + 1);
    // The service takes a folder of this name for no subject's.
    await writer.add(copy ? `duplicate-${copy}/${path}` : path, new BlobReader(await read()));
  }
  return writer.close();
}
