import { writeFile } from "node:fs/promises";
import { planDocs } from "./page.ts";

for (const [path, text] of Object.entries(planDocs())) await writeFile(path, text);
