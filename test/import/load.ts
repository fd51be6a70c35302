import { readFileSync } from "node:fs";
import type { Plan } from "../../compile/core/plan.ts";
import { renderNode } from "../../compile/preview/render.ts";
import type { Note, Surroundings } from "../../conversion/draft.ts";
import { writePlan } from "../../conversion/write.ts";
import { importFiles, loadFiles } from "../../kubekey/load.ts";
import { readYaml, type YamlFile } from "../../plan/read/yaml.ts";
import type { ParsedPlan } from "../../plan/validate.ts";
import { KkError } from "../../shared/errors.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { fixturePath } from "../support/fixtures.ts";

type Texts = readonly (string | Buffer)[];

const NOWHERE: Surroundings = { listFolder: () => undefined };

/** They are named f1, f2 and so on. */
function filesOf(texts: Texts): [YamlFile] {
  return texts.map((text, index) => readYaml(Buffer.from(text), `f${index + 1}`)) as [YamlFile];
}

/** Files as a command would load them. */
export function loadTexts(texts: Texts, given: Partial<Surroundings> = {}): ParsedPlan & { notes: readonly Note[] } {
  const notes: Note[] = [];
  const surroundings = { ...NOWHERE, ...given };
  return { ...loadFiles(filesOf(texts), surroundings, (told) => notes.push(...told), { hostless: true }), notes };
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

/** The plan that `kkctl import` would print. */
export function importTexts(texts: Texts): string {
  return writePlan(importFiles(filesOf(texts), NOWHERE));
}

export function fixture(name: string): string {
  return readFileSync(fixturePath(`kubekey/${name}.yaml`), "utf8");
}

/** The text of each file that a fresh host would get, by its path. */
export function renderedFiles(plan: Plan, nodeName: string, containerd = "1.7.24"): Record<string, string> {
  const { nodes } = plan.spec;
  const addresses = new Map(nodes.map(({ name, address, internalAddress }) => [name, internalAddress ?? address]));
  const node = nodes.find(({ name }) => name === nodeName)!;
  const files = [...renderNode(plan, node, { addresses, containerd: parseVersion(containerd) })];
  return Object.fromEntries(
    files.flatMap(([path, { body }]) => ("key" in body ? [] : [[path, Buffer.from(body).toString()]])),
  );
}
