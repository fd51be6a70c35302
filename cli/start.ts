import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { launch } from "./launch.ts";

const bytecode = join(import.meta.dirname, "kkctl.bytecode");
launch(join(import.meta.dirname, "kkctl.js"), existsSync(bytecode) ? readFileSync(bytecode) : undefined);
