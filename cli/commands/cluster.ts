import type { Command } from "commander";
import type { KubeconfigFlags } from "../cluster/kubeconfig.ts";
import type { ResetFlags } from "../cluster/reset.ts";
import { contextOption } from "../connect/option.ts";
import { example, outputOption, verboseOption } from "../output/format.ts";

export function registerKubeconfig(program: Command): void {
  program
    .command("kubeconfig")
    .description("Print the cluster's admin kubeconfig, or write it to a file")
    .option("--plan <name>", "which plan's cluster, if there are several")
    .option("--out <file>", "write it here, readable by you alone")
    .option("--force", "replace the file if it exists")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl kubeconfig --out admin.conf && kubectl --kubeconfig admin.conf get nodes"))
    .action(async (flags: KubeconfigFlags) => (await import("../cluster/kubeconfig.ts")).kubeconfig(flags));
}

export function registerReset(program: Command): void {
  program
    .command("reset")
    .description("Take the cluster and the plan's settings off every node of a plan")
    .argument("[plan]", "the plan's file, as a check that --confirm names the plan you mean")
    .option("--confirm <plan-name>", "the name of the plan to reset (required)")
    .option("--purge", "also remove the packages and images that kkctl added, registry storage and etcd snapshots")
    .option("--skip-unreachable", "go on without the nodes that are down")
    .option("-y, --yes", "changes nothing: it never stands in for --confirm")
    .addOption(verboseOption())
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl reset --confirm prod"))
    .action(async (path: string | undefined, flags: ResetFlags) =>
      (await import("../cluster/reset.ts")).reset(path, flags),
    );
}
