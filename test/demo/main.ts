import { parseArgs } from "node:util";
import { whyNoLab } from "../lab/machine.ts";
import { clusterDemo } from "./cluster.ts";
import { confinedDemo } from "./confined.ts";

// Ctrl-C ends the command that is running, and the demo then cleans up.
process.on("SIGINT", () => {});

try {
  const { keep = false } = parseArgs({ options: { keep: { type: "boolean" } } }).values;
  // npm keeps a flag for itself unless it follows `--`, and passes it on in this variable.
  const keeps = keep || process.env.npm_config_keep === "true";
  const obstacle = whyNoLab();
  if (obstacle) console.log(`No cluster here: ${obstacle}. This applies a hosts-only plan to confined agents instead.`);
  await (obstacle ? confinedDemo(keeps) : clusterDemo(keeps));
} catch (error) {
  console.error(`The demo stopped: ${(error as Error).message}`);
  process.exitCode = 1;
}
