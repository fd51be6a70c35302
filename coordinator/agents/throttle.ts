import pLimit from "p-limit";

/** Runs work when it has its turn. The work may give its place to the next before it ends, with `leave`. */
export type Gate = <Result>(work: (leave: () => void) => Promise<Result>) => Promise<Result>;

/** Lets `width` pieces of work through at once. One that takes longer than `holdMs` gives its place to the next. */
export function createGate(width: number, holdMs: number): Gate {
  const limit = pLimit(width);
  return (work) =>
    new Promise((resolve, reject) => {
      void limit(
        () =>
          new Promise<void>((free) => {
            const timer = setTimeout(free, holdMs);
            const leave = (): void => {
              clearTimeout(timer);
              free();
            };
            void work(leave).then(resolve, reject).finally(leave);
          }),
      );
    });
}
