// What the user chose or dropped, as one request body.

const MOST_FILES = 0xffff; // Of a zip without its 64-bit extension.
const MOST_BYTES = 0xf0000000;
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
});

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

export const isOneFile = (files) => files.length === 1 && files[0].path === files[0].file.name;

/** One file goes as it is. Several go as a zip, which refers to them and does not copy them. */
export async function asBody(files, advance, signal) {
  if (!files.length) throw new Error("That holds no files. Choose a folder with images in it.");
  if (isOneFile(files)) return files[0].file;
  if (files.length >= MOST_FILES || files.reduce((sum, { file }) => sum + file.size, 0) > MOST_BYTES) {
    throw new Error("That is too much for one upload. Choose one study, or use cstd denoise.");
  }
  const entries = [];
  const directory = [];
  let offset = 0;
  for (const [n, { file, path }] of files.entries()) {
    signal.throwIfAborted();
    advance(n, files.length);
    const name = new TextEncoder().encode(path);
    const crc = crc32(new Uint8Array(await file.arrayBuffer()));
    const [version, utf8, stored, midnight, firstDay] = [20, 0x800, 0, 0, 0x21];
    const facts = [u16(version, utf8, stored, midnight, firstDay), u32(crc, file.size, file.size), u16(name.length, 0)];
    entries.push(u32(0x04034b50), ...facts, name, file);
    directory.push(u32(0x02014b50), u16(version), ...facts, u16(0, 0, 0), u32(0, offset), name);
    offset += 30 + name.length + file.size;
  }
  const listed = new Blob(directory);
  const end = [u32(0x06054b50), u16(0, 0, files.length, files.length), u32(listed.size, offset), u16(0)];
  return new Blob([new Blob(entries), listed, ...end]);
}

const u16 = (...values) => Uint16Array.from(values);
const u32 = (...values) => Uint32Array.from(values);

function crc32(bytes) {
  let crc = ~0;
  for (let n = 0; n < bytes.length; n++) crc = CRC_TABLE[(crc ^ bytes[n]) & 255] ^ (crc >>> 8);
  return ~crc;
}
