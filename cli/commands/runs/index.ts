import type { Command } from "commander";
import { contextOption, example, outputOption, verboseOption } from "../../options.ts";
import type { FollowOptions } from "../../runs/follow.ts";

const history = (): Promise<typeof import("./history.ts")> => import("./history.ts");

export function registerRuns(program: Command): void {
  const runs = program
    .command("runs")
    .description("List, show, watch or cancel runs")
    .addHelpText("after", example("kkctl runs list", "kkctl runs watch"));
  const subcommand = (name: string, description: string, ...examples: string[]): Command =>
    runs
      .command(name)
      .description(description)
      .addOption(contextOption())
      .addOption(outputOption())
      .addHelpText("after", example(...examples));
  const runArgument = ["[run]", "a run's id; the default is the newest run"] as const;

  subcommand("list", "Who applied what and when, newest first", "kkctl runs list --plan prod")
    .option("--plan <name>", "only this plan's runs")
    .action(async (options: FollowOptions) => (await history()).listRuns(options));
  subcommand("show", "A run's tasks, log and problems", "kkctl runs show --node w1")
    .argument(...runArgument)
    .option("--node <name>", "only this node's tasks and log")
    .action(async (id: string | undefined, options: FollowOptions) => (await history()).showRun(id, options));
  subcommand("watch", "Follow a run to its end, and exit as apply would", "kkctl runs watch")
    .argument(...runArgument)
    .addOption(verboseOption())
    .action(async (id: string | undefined, options: FollowOptions) => (await history()).watchRun(id, options));
  subcommand("cancel", "Stop a run", "kkctl runs cancel")
    .argument(...runArgument)
    .action(async (id: string | undefined, options: FollowOptions) => (await history()).cancelRun(id, options));
}
