import { type Field, firstGiven } from "../field.ts";

/** Looks up a setting under any of its names, old or new. */
export type Variables = (path: string, ...otherNames: string[]) => Field;

/** Settings from several places, the strongest first. */
export function layered(strongest: Field, ...others: readonly Field[]): Variables {
  return (...paths) => {
    const fields = [strongest, ...others].flatMap((layer) => paths.map((path) => layer.get(path)));
    return firstGiven(...(fields as [Field, ...Field[]]));
  };
}

/** A file that only describes an artifact lists versions and plugins under `download`. A plan takes the first. */
export function orExported(variables: Variables, path: string): Field {
  const own = variables(path);
  return own.given ? own : (variables(`download.${path}`).items()[0] ?? own);
}
