import * as z from "zod";

// The provider writes most values without quotes, so all are read as text. These are the kinds that modules share.

/** YAML's ways of leaving a value out. */
function isAbsent(value: unknown): boolean {
  return typeof value === "string" ? /^(|~|null)$/i.test(value) : value === undefined || value === null;
}

export function optional<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema> | undefined> {
  return z.preprocess((value) => (isAbsent(value) ? undefined : value), schema.optional());
}

export function list<Item extends z.ZodType>(item: Item): z.ZodType<z.output<Item>[]> {
  return optional(z.array(item)).transform((items) => items ?? []);
}

export const flag = z.stringbool();
export const line = z.string().regex(/^[^\0\n\r]*$/);

/** The options of a refinement that fails with this fault and remedy. Neither may quote a value. */
export function refusal(
  fault: string,
  remedy: string,
  ...path: string[]
): { error: string; params: { moduleRemedy: string }; path: string[] } {
  return { error: fault, params: { moduleRemedy: remedy }, path };
}
