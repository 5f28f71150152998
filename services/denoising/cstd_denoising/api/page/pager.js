// Turns the pages of a listing. It keeps the service's cursors, which hold their place when the library changes.

import { json } from "./api.js";
import { attempt } from "./status.js";

export class Pager {
  #cursors = [0];
  #query = {};
  #latest;

  /** `show` is given each page, and the query that it answers. */
  constructor(controls, path, limit, show) {
    Object.assign(this, { controls, path, limit, show });
  }

  /** Another query begins at its first page. */
  load(query = this.#query) {
    const same = JSON.stringify(query) === JSON.stringify(this.#query);
    return this.#fetch(query, same ? this.#cursors : [0]);
  }

  async #fetch(query, cursors) {
    [this.#query, this.#cursors] = [query, cursors];
    const request = (this.#latest = json("GET", this.path, { ...query, after: cursors.at(-1), limit: this.limit }));
    const page = await request;
    if (request !== this.#latest) return;
    if (cursors.length > 1 && page.offset === page.total) return this.#fetch(query, cursors.slice(0, -1));
    if (!page.offset) cursors = this.#cursors = [0];

    const [previous, range, next] = this.controls.children;
    range.textContent = `${page.offset + 1} to ${Math.min(page.offset + this.limit, page.total)} of ${page.total}`;
    [previous.disabled, next.disabled] = [!page.offset, page.next === null];
    previous.onclick = () => attempt(() => this.#fetch(query, cursors.slice(0, -1)));
    next.onclick = () => attempt(() => this.#fetch(query, [...cursors, page.next]));
    this.controls.hidden = previous.disabled && next.disabled;
    await this.show(page, query);
  }
}
