// Runs kkctl with this process's arguments, and keeps the bytecode of all that it used.
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { BYTECODE_FILE, launch } from "../cli/launch.ts";

const script = launch(resolve("dist/kkctl.js"), undefined);
process.on("exit", () => writeFileSync(`dist/${BYTECODE_FILE}`, script.createCachedData()));
