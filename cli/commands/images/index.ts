import type { Command } from "commander";
import { contextOption, example, outputOption, PLAN_ARGUMENT, repeatable } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { registerImagesCopy } from "../bundle/index.ts";
import type { CheckFlags } from "./check.ts";
import type { ExplainFlags } from "./explain.ts";

export function registerImages(program: Command): void {
  const images = program
    .command("images")
    .description("List, check or copy a plan's images, or show where a pull goes")
    .addHelpText("after", example("kkctl images list plan.yaml"));
  images
    .command("list")
    .description("Print every image of a plan, under the name that nodes pull")
    .argument("<plan>", "a plan, or - for standard input")
    .addOption(outputOption())
    .addHelpText("after", example("kkctl images list plan.yaml", "kkctl images list plan.yaml -o json"))
    .action(async (path: string, flags: OutputOptions) => (await import("./list.ts")).list(path, flags));
  images
    .command("check")
    .description("Prove from every node that its images can be pulled, and change nothing")
    .argument("<plan>", PLAN_ARGUMENT)
    .option("--limit <selector>", "only these nodes: NAME, role=ROLE or LABEL=VALUE (repeatable)", repeatable)
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl images check plan.yaml", "kkctl images check plan.yaml --limit role=worker"))
    .action(async (path: string, flags: CheckFlags) => (await import("./check.ts")).check(path, flags));
  images
    .command("explain")
    .description("Show the hosts that a pull tries, in order, and the plan lines behind each")
    .argument("<plan>", "a plan, or - for standard input")
    .argument("<image>", "an image, under its publisher's name or the plan's")
    .option("--node <name>", "also ask each host for the image from this node")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl images explain plan.yaml registry.k8s.io/pause:3.10 --node w1"))
    .action(async (path: string, image: string, flags: ExplainFlags) =>
      (await import("./explain.ts")).explain(path, image, flags),
    );
  registerImagesCopy(images);
}
