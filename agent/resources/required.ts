import { KkError } from "../../shared/errors.ts";

/** A field or input that protobuf lets a step leave out, and that it cannot do without. */
export function required<Value>(value: Value | undefined, what: string): Value {
  if (value) return value;
  throw new KkError({
    code: "usage",
    message: `the step came without ${what}`,
    remedy: "Run it through `kkctl apply`.",
  });
}
