import { readdirSync } from "node:fs";
import { packageFile } from "../../shared/product.ts";

export const fixturePath = (name: string): string => packageFile(`test/fixtures/${name}`);

/** The names of what each release saved of one kind, such as `agent-0.1.0`. */
export const releasesOf = (kind: string): string[] =>
  readdirSync(fixturePath("")).filter((name) => name.startsWith(`${kind}-`));
