import type { Note } from "../../coordinator/import/draft.ts";
import { loadFiles } from "../../coordinator/import/load.ts";
import type { Surroundings } from "../../coordinator/import/surroundings.ts";
import { readYaml, type YamlFile } from "../../coordinator/plan/read/yaml.ts";
import type { ParsedPlan } from "../../coordinator/plan/validate.ts";
import { KkError } from "../../shared/errors.ts";

type Texts = readonly (string | Buffer)[];

/** Files as a command would load them. They are named f1, f2 and so on. */
export function loadTexts(texts: Texts, given: Partial<Surroundings> = {}): ParsedPlan & { notes: readonly Note[] } {
  const files = texts.map((text, index) => readYaml(Buffer.from(text), `f${index + 1}`)) as [YamlFile];
  const notes: Note[] = [];
  const surroundings = { listFolder: (): undefined => undefined, ...given };
  return { ...loadFiles(files, surroundings, (told) => notes.push(...told), { hostless: true }), notes };
}

/** Each problem as its line, field, message and remedy. */
export function refusalOf(texts: Texts): string[] {
  try {
    loadTexts(texts);
    return [];
  } catch (caught) {
    if (!(caught instanceof KkError)) throw caught;
    return caught.problems.map(
      ({ source, message, remedy }) => `${source?.line} ${source?.field} ${message}. ${remedy}`,
    );
  }
}
