import pLimit from "p-limit";

export type Gate = <Result>(work: () => Promise<Result>) => Promise<Result>;

/** Lets `width` pieces of work through at once. One that takes longer than `holdMs` gives its place to the next. */
export function createGate(width: number, holdMs: number): Gate {
  const limit = pLimit(width);
  return (work) =>
    new Promise((resolve, reject) => {
      void limit(
        () =>
          new Promise<void>((leave) => {
            const timer = setTimeout(leave, holdMs);
            void work()
              .then(resolve, reject)
              .finally(() => {
                clearTimeout(timer);
                leave();
              });
          }),
      );
    });
}

/**
 * Makes a pacer: at most `perTurn` of its promises resolve in each turn of the event loop. Calls to a whole fleet then
 * leave while answers come in, and not in one burst that fills the heap. The pacer never waits for an answer, so a slow
 * node holds up no other.
 */
export function createPace(perTurn: number): () => Promise<void> {
  let batches: (() => void)[][] = [];
  const admit = (): void => {
    const [first = [], ...later] = batches;
    batches = later;
    if (later.length > 0) setImmediate(admit);
    for (const resolve of first) resolve();
  };
  return () =>
    new Promise((resolve) => {
      const last = batches.at(-1);
      if (!last) setImmediate(admit);
      if (last && last.length < perTurn) last.push(resolve);
      else batches.push([resolve]);
    });
}
