import { setImmediate as nextTurn } from "node:timers/promises";

/** Group commit: what arrives while one write is under way goes into the next, in order. */
export class Batcher<Item, Result> {
  readonly #write: (items: Item[]) => Promise<Result>;
  #open: { readonly items: Item[]; readonly written: Promise<Result> } | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(write: (items: Item[]) => Promise<Result>) {
    this.#write = write;
  }

  add(item: Item): Promise<Result> {
    if (!this.#open) {
      const items: Item[] = [];
      const written = this.#last
        .then(() => nextTurn())
        .then(() => {
          this.#open = undefined;
          return this.#write(items);
        });
      this.#open = { items, written };
      this.#last = written.catch(() => {});
    }
    this.#open.items.push(item);
    return this.#open.written;
  }
}
