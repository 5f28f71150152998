// The slices that have arrived, as the viewer scrolls through them.

import { naturally } from "./files.js";
import { counted } from "./status.js";

export class Series {
  #slices = new Map();

  constructor(line) {
    Object.assign(this, { name: line.name, label: line.label, positions: line.positions, volumes: line.volumes, count: line.slices });
  }

  add(slice) {
    this.#slices.set(`${slice.position} ${slice.volume}`, slice);
  }

  at(position, volume) {
    return this.#slices.get(`${position} ${volume}`);
  }

  title(finished) {
    const size = counted(this.positions, "slice") + (this.volumes > 1 ? ` × ${this.volumes} volumes` : "");
    const lack = finished && this.#slices.size < this.count ? `; only ${this.#slices.size} of ${this.count} came` : "";
    return `${this.label} (${size}${lack})`;
  }
}

/** The files of one folder that hold one image each and belong to no series, such as PNGs, in order of name. */
export class Folder {
  #slices = [];
  volumes = 1;

  constructor(path) {
    Object.assign(this, { name: `${path}/`, label: path || "Single images" });
  }

  get positions() {
    return Math.max(this.#slices.length, 1);
  }

  add(slice) {
    this.#slices.splice(this.#slices.findLastIndex(({ name }) => naturally(name, slice.name) <= 0) + 1, 0, slice);
  }

  at(position) {
    return this.#slices[position];
  }

  title() {
    return this.#slices.length === 1 ? this.#slices[0].name : `${this.label} (${counted(this.#slices.length, "file")})`;
  }
}
