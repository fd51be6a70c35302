import type { Command } from "commander";
import { contextOption, example, outputOption, repeatable, verboseOption } from "../../options.ts";
import type { CertsFlags } from "./certs.ts";
import type { EncryptionFlags } from "./encryption.ts";
import type { EtcdFlags } from "./etcd.ts";
import type { KubeconfigFlags } from "./kubeconfig.ts";
import type { ResetFlags } from "./reset.ts";

export function registerKubeconfig(program: Command): void {
  program
    .command("kubeconfig")
    .description("Print a kubeconfig, the admin's or a short-lived one for a user")
    .option("--plan <name>", "which plan's cluster, if there are several")
    .option("--user <name>", "make a certificate for this user, in place of the admin's")
    .option("--group <name>", "a group of that user (repeatable)", repeatable)
    .option("--ttl <duration>", "how long that certificate lasts, from 10m to 365d (default: 8h)")
    .option("--out <file>", "write it here, readable by you alone")
    .option("--force", "replace the file if it exists")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText(
      "after",
      example(
        "kkctl kubeconfig --out admin.conf && kubectl --kubeconfig admin.conf get nodes",
        "kkctl kubeconfig --user ada --group developers --ttl 12h --out ada.conf",
      ),
    )
    .action(async (flags: KubeconfigFlags) => (await import("./kubeconfig.ts")).kubeconfig(flags));
}

export function registerReset(program: Command): void {
  program
    .command("reset")
    .description("Take the cluster and the plan's settings off every node of a plan")
    .argument("[plan]", "the plan's file, as a check that --confirm names the plan you mean")
    .option("--confirm <plan-name>", "the name of the plan to reset (required)")
    .option(
      "--purge",
      "also remove the packages and images that kkctl added, registry storage, and etcd snapshots with their keys",
    )
    .option("--skip-unreachable", "go on without the nodes that are down")
    .option("-y, --yes", "changes nothing: it never stands in for --confirm")
    .addOption(verboseOption())
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example("kkctl reset --confirm prod"))
    .action(async (path: string | undefined, flags: ResetFlags) => (await import("./reset.ts")).reset(path, flags));
}

export function registerCerts(program: Command): void {
  const certs = program
    .command("certs")
    .description("Check and renew the cluster's certificates")
    .addHelpText("after", example("kkctl certs check"));
  const work = (): Promise<typeof import("./certs.ts")> => import("./certs.ts");
  subcommand(certs, "check", "List when each expires; it fails if one has", "kkctl certs check").action(
    async (flags: CertsFlags) => (await work()).check(flags),
  );
  subcommand(certs, "renew", "Renew them now, one control plane at a time", "kkctl certs renew")
    .addOption(verboseOption())
    .action(async (flags: CertsFlags) => (await work()).renew(flags));
}

export function registerEncryption(program: Command): void {
  const encryption = program
    .command("encryption")
    .description("Look after the keys that encrypt Secrets in etcd")
    .addHelpText("after", example("kkctl encryption rotate"));
  subcommand(
    encryption,
    "rotate",
    "Move all Secrets to a new key, or finish an interrupted move",
    "kkctl encryption rotate",
  )
    .addOption(verboseOption())
    .action(async (flags: EncryptionFlags) => (await import("./encryption.ts")).rotate(flags));
}

export function registerEtcd(program: Command): void {
  const etcd = program
    .command("etcd")
    .description("Save, list and restore snapshots of etcd")
    .addHelpText("after", example("kkctl etcd backup --out etcd.db"));
  const work = (): Promise<typeof import("./etcd.ts")> => import("./etcd.ts");
  subcommand(etcd, "backup", "Save a snapshot on an etcd node", "kkctl etcd backup --out etcd.db")
    .option("--out <file>", "also fetch a copy, readable by you alone")
    .addOption(verboseOption())
    .action(async (flags: EtcdFlags) => (await work()).backup(flags));
  subcommand(etcd, "list", "List the snapshots on the nodes, newest first", "kkctl etcd list").action(
    async (flags: EtcdFlags) => (await work()).list(flags),
  );
  subcommand(etcd, "restore", "Put the cluster back to a snapshot", "kkctl etcd restore etcd.db --confirm prod")
    .argument("<snapshot>", "a file, or a name from `kkctl etcd list`")
    .option("--confirm <plan-name>", "the name of the plan whose cluster goes back (required)")
    .option("--etcd-archive <file>", "etcd's release archive, for a cluster whose etcd image cannot restore")
    .addOption(verboseOption())
    .action(async (snapshot: string, flags: EtcdFlags) => (await work()).restore(snapshot, flags));
}

function subcommand(parent: Command, name: string, description: string, ...examples: string[]): Command {
  return parent
    .command(name)
    .description(description)
    .option("--plan <name>", "which plan's cluster, if there are several")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example(...examples));
}
