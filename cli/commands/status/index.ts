import type { Command } from "commander";
import { contextOption, example, outputOption, repeatable } from "../../options.ts";
import type { StatusFlags } from "./status.ts";

export function registerStatus(program: Command): void {
  program
    .command("status")
    .description("Show the fleet's state, or one node's in full")
    .argument("[node]", "a node's name")
    .option("--plan <name>", "only this plan's nodes")
    .option("--role <role>", "only nodes with any of these roles (repeatable)", repeatable)
    .option("--label <key=value>", "only nodes with all of these labels (repeatable)", repeatable)
    .option(
      "--state <state>",
      "only nodes that are ok, unreachable, unhealthy, drifted, behind or unfinished (repeatable)",
      repeatable,
    )
    .option("-w, --watch", "keep showing changes until Ctrl-C")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl status", "kkctl status w1", "kkctl status --state drifted,behind -o json"))
    .action(async (node: string | undefined, flags: StatusFlags) => (await import("./status.ts")).status(node, flags));
}
