import type { Command } from "commander";
import { between, contextOption, example, outputOption, repeatable } from "../../options.ts";
import type { SupportFlags } from "./support-bundle.ts";

export function registerSupportBundle(program: Command): void {
  program
    .command("support-bundle")
    .description("Gather nodes' facts, journals, configuration and logs into one file, without secrets")
    .argument("[node...]", "the default is all")
    .option("--plan <name>", "only this plan's nodes")
    .option("--role <role>", "only nodes with any of these roles (repeatable)", repeatable)
    .option("--label <key=value>", "only nodes with all of these labels (repeatable)", repeatable)
    .option("--state <state>", "only nodes in any of these states, as in kkctl status (repeatable)", repeatable)
    .option("--runs <count>", "how many of the newest runs to include", between(0, 100), 5)
    .option("--log-lines <count>", "how much of each log to include", between(1, 100_000), 2000)
    .option("--out <file>", "a new .tar.gz; the default is kkctl-support-TIME.tar.gz")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl support-bundle cp1 w3", "kkctl support-bundle --state unhealthy"))
    .action(async (nodes: string[], flags: SupportFlags) =>
      (await import("./support-bundle.ts")).supportBundle(nodes, flags),
    );
}
