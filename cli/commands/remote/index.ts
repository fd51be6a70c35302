import { type Command, Option } from "commander";
import { between, contextOption, example, outputOption, repeatable } from "../../options.ts";
import type { ExecFlags } from "./exec.ts";
import type { LogsFlags } from "./logs.ts";

export function registerExec(program: Command): void {
  program
    .command("exec")
    .description("Run a program as root on some nodes, and print equal outputs once")
    .usage("[options] [node...] -- PROGRAM [ARG...]")
    .showHelpAfterError("Put the program and its own flags after --. Add --help to see how the command is used.")
    .argument("[node...]", "the nodes' names, unless --limit or --all chooses them")
    .option("--limit <selector>", "the nodes that match NAME, role=ROLE or LABEL=VALUE (repeatable)", repeatable)
    .option("--all", "every node of the plan")
    .option("--timeout <duration>", "how long the program may run on each node", "1m")
    .option("--parallel <count>", "how many nodes run it at once", between(1, 1000), 50)
    .option("--history", "run nothing, and list who ran what, on these nodes or on any")
    .option("--plan <name>", "the plan, if there are several")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText(
      "after",
      example("kkctl exec --all -- uname -r", "kkctl exec w1 w2 -- sh -c 'df -h | grep /var'", "kkctl exec --history"),
    )
    .action(async (words: string[], flags: ExecFlags) => {
      // Commander drops the `--`, and gives what follows it as further names.
      const dashes = process.argv.indexOf("--");
      const argv = dashes < 0 ? [] : process.argv.slice(dashes + 1);
      // The results list names with commas, and people paste them back.
      const nodes = words.slice(0, words.length - argv.length).flatMap((word) => word.match(/[^,\s]+/g) ?? word);
      if (flags.history) return (await import("./history.ts")).listExecs(nodes, argv, flags);
      return (await import("./exec.ts")).exec(nodes, argv, flags);
    });
}

export function registerLogs(program: Command): void {
  program
    .command("logs")
    .description("Print or follow a node's journal, or the log of a pod there")
    .argument("<node>", "the node's name in the plan")
    .option("-u, --unit <unit>", "only this systemd unit (repeatable)", repeatable)
    .addOption(new Option("--pod <name>", "a pod of kube-system, or NAMESPACE/NAME").conflicts("unit"))
    .option("--since <time>", "a duration such as 10m, or a time such as 2026-01-31T12:00:00Z")
    .addOption(
      new Option("-n, --lines <count>", "how many of the last lines to print")
        .argParser(between(0, 100_000))
        .default(200)
        .conflicts("since"),
    )
    .option("-f, --follow", "go on printing new lines until Ctrl-C")
    .option("--plan <name>", "the plan, if there are several")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText(
      "after",
      example("kkctl logs w1 --unit kubelet --since 10m", "kkctl logs cp1 --pod kube-apiserver --follow"),
    )
    .action(async (node: string, flags: LogsFlags) => (await import("./logs.ts")).logs(node, flags));
}
