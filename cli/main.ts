import { Command, CommanderError } from "commander";
import { exitStatusOf, toKkError } from "../shared/errors.ts";
import { PRODUCT_VERSION } from "../shared/product.ts";
import { commands } from "./commands/index.ts";
import { printProblems } from "./output/problems.ts";

const program = new Command("kkctl")
  .description("Installs Kubernetes and keeps a fleet of hosts as one plan describes.")
  .version(PRODUCT_VERSION)
  .addHelpText("after", "\nExample:\n  kkctl init > plan.yaml && kkctl apply plan.yaml")
  .exitOverride();
for (const register of commands) register(program);

// A reader such as `head` may close the pipe early.
process.stdout.on("error", () => process.exit(process.exitCode));

try {
  await program.parseAsync();
} catch (caught) {
  if (caught instanceof CommanderError) {
    process.exitCode = caught.exitCode === 0 ? 0 : 2;
  } else {
    const { problems } = toKkError(caught);
    printProblems(problems);
    process.exitCode = exitStatusOf(problems);
  }
}
