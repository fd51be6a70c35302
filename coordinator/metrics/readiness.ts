import type { Store } from "../store/store.ts";

const PATIENCE_MS = 2_500;

/** Undefined if the store fails or is slow: its client retries for longer than a probe waits. */
export function unlessStoreIsDown<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, PATIENCE_MS, undefined);
    work.then(resolve, () => resolve(undefined)).finally(() => clearTimeout(timer));
  });
}

/** Whether this replica can do its work, which is whether JetStream answers. */
export async function isReady(store: Store): Promise<boolean> {
  return (await unlessStoreIsDown(store.leases.keys())) !== undefined;
}
