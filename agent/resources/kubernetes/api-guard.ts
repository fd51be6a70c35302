import type { Difference, ReadContext } from "../resource.ts";

/** A plan that mends a broken API server must not be stopped by a guard that needs it. */
export async function unlessApiIsDown(
  what: string,
  { signal }: ReadContext,
  guard: () => Promise<Difference | undefined>,
): Promise<Difference | undefined> {
  try {
    return await guard();
  } catch {
    signal.throwIfAborted();
    return { summary: `check ${what}, once the API server answers` };
  }
}
