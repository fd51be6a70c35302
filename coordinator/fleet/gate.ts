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
