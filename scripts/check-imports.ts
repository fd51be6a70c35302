import { readdirSync, readFileSync } from "node:fs";
import { findViolations, MAY_IMPORT } from "./import-rules.ts";

const paths = Object.keys(MAY_IMPORT).flatMap((folder) =>
  readdirSync(folder, { recursive: true, encoding: "utf8" }).map((path) => `${folder}/${path}`),
);
const sources = paths.filter((path) => path.endsWith(".ts") && !path.startsWith("shared/gen/"));
const violations = findViolations(new Map(sources.map((path) => [path, readFileSync(path, "utf8")])));

for (const violation of violations) console.error(violation);
process.exitCode = violations.length > 0 ? 1 : 0;
