import { readFile, writeFile } from "node:fs/promises";
import { errorCodes } from "../shared/error-codes.ts";

const PAGE = "docs/reference/errors.md";
const HEADING = "## Codes\n";

const rows = Object.entries(errorCodes)
  .sort(([a], [b]) => (a < b ? -1 : 1))
  .map(([code, { refusal, meaning }]) => `| \`${code}\` | ${refusal ? 2 : 1} | ${meaning} |\n`);

const present = await readFile(PAGE, "utf8");
const wanted = `${present.slice(0, present.indexOf(HEADING))}${HEADING}
<!-- Made by \`npm run docs\` from the table of error codes in the source. -->

The second column is kkctl's exit status. If there are several errors, it is 2 only if all of them have that status.

| Code | Exit | Meaning |
|---|---|---|
${rows.join("")}`;

if (!process.argv.includes("--check")) {
  await writeFile(PAGE, wanted);
} else if (present !== wanted) {
  console.error(`${PAGE} is out of date. Run \`npm run docs\`.`);
  process.exitCode = 1;
}
