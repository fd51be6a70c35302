import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { BYTECODE_FILE, launch } from "./launch.ts";

const bytecode = join(import.meta.dirname, BYTECODE_FILE);
launch(join(import.meta.dirname, "kkctl.js"), existsSync(bytecode) ? readFileSync(bytecode) : undefined);
