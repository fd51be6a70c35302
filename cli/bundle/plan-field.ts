import type { FieldPath, Text } from "../../coordinator/plan/index.ts";
import { KkError } from "../../shared/errors.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import type { LoadedPlan } from "../plan/index.ts";
import { readText } from "../plan/named-inputs.ts";

/** Reads one field of a plan that was loaded without its secrets. */
export async function readField(
  { plan, folder }: Pick<LoadedPlan, "plan" | "folder">,
  path: FieldPath,
  value: Text,
): Promise<string> {
  try {
    return await readText({ path, key: String(path.at(-1)), value, parent: {} }, folder);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    const { message, remedy } = caught;
    throw new KkError({ code: "input-unreadable", message, remedy, source: plan.locate(...path) });
  }
}
