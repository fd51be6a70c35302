import { KkError } from "../errors.ts";

/** Text that is not the value it should be. Whoever parsed it adds where it came from. */
export class InvalidValue extends Error {
  override readonly name = "InvalidValue";
  readonly remedy: string;

  constructor(message: string, remedy: string) {
    super(message);
    this.remedy = remedy;
  }
}

/** Parses what was typed on the command line, where a bad value is a mistake of usage. */
export function parseArgument<Value>(parse: (text: string) => Value, text: string): Value {
  try {
    return parse(text);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    throw new KkError({ code: "usage", message: caught.message, remedy: caught.remedy });
  }
}
