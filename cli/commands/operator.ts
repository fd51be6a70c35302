import { type Command, InvalidArgumentError } from "commander";
import { contextOption } from "../connect/option.ts";
import { collect, example, outputOption } from "../output/format.ts";
import type { SupportFlags } from "../support/support-bundle.ts";
import type { UiFlags } from "../ui/ui.ts";

function between(least: number, most: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

export function registerUi(program: Command): void {
  program
    .command("ui")
    .description("Open a live, read-only dashboard of the fleet and its runs")
    .option("--port <port>", "listen on this port of 127.0.0.1; the default is any free one", between(0, 65535))
    .option("--no-open", "only print the link")
    .addOption(contextOption())
    .addHelpText("after", example("kkctl ui", "kkctl ui --port 8440 --no-open"))
    .action(async (flags: UiFlags) => (await import("../ui/ui.ts")).ui(flags));
}

export function registerSupportBundle(program: Command): void {
  program
    .command("support-bundle")
    .description("Gather nodes' facts, journals, configuration and logs into one file, without secrets")
    .argument("[node...]", "the default is all")
    .option("--plan <name>", "only this plan's nodes")
    .option("--role <role>", "only nodes with any of these roles (repeatable)", collect)
    .option("--label <key=value>", "only nodes with all of these labels (repeatable)", collect)
    .option("--state <state>", "only nodes in any of these states, as in kkctl status (repeatable)", collect)
    .option("--runs <count>", "how many of the newest runs to include", between(0, 100), 5)
    .option("--log-lines <count>", "how much of each log to include", between(1, 100_000), 2000)
    .option("--out <file>", "a new .tar.gz; the default is kkctl-support-TIME.tar.gz")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl support-bundle cp1 w3", "kkctl support-bundle --state unhealthy"))
    .action(async (nodes: string[], flags: SupportFlags) =>
      (await import("../support/support-bundle.ts")).supportBundle(nodes, flags),
    );
}
