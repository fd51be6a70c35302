import type { Command } from "commander";
import { contextOption } from "../connect/option.ts";
import { collect, example, outputOption } from "../output/format.ts";
import type { StatusFlags } from "../status/status.ts";

export function registerStatus(program: Command): void {
  program
    .command("status")
    .description("Show the fleet's state, or one node's in full")
    .argument("[node]", "a node's name")
    .option("--plan <name>", "only this plan's nodes")
    .option("--role <role>", "only nodes with any of these roles (repeatable)", collect)
    .option("--label <key=value>", "only nodes with all of these labels (repeatable)", collect)
    .option(
      "--state <state>",
      "only nodes that are ok, unreachable, unhealthy, drifted, behind or unfinished (repeatable)",
      collect,
    )
    .option("-w, --watch", "keep showing changes until Ctrl-C")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl status", "kkctl status w1", "kkctl status --state drifted,behind -o json"))
    .action(async (node: string | undefined, flags: StatusFlags) =>
      (await import("../status/status.ts")).status(node, flags),
    );
}
