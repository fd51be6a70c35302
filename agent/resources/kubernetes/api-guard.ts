import { KkError } from "../../../shared/errors.ts";
import type { ReadContext } from "../../host/host.ts";
import type { Difference } from "../resource.ts";

/**
 * Runs a guard that needs the API server. If that is down the guard does not fail, as the plan may be what mends it.
 */
export async function unlessApiIsDown(
  what: string,
  { signal }: ReadContext,
  guard: () => Promise<Difference | undefined>,
): Promise<Difference | undefined> {
  try {
    return await guard();
  } catch (caught) {
    signal.throwIfAborted();
    if (caught instanceof KkError && caught.code !== "cluster-not-ready") throw caught;
    return { summary: `check ${what}, once the API server answers` };
  }
}
