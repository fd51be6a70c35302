import type { Command } from "commander";
import type { CertsFlags } from "../cluster/certs.ts";
import type { EtcdFlags } from "../cluster/etcd.ts";
import { contextOption } from "../connect/option.ts";
import { example, outputOption, verboseOption } from "../output/format.ts";

function subcommand(parent: Command, name: string, description: string, ...examples: string[]): Command {
  return parent
    .command(name)
    .description(description)
    .option("--plan <name>", "which plan's cluster, if there are several")
    .addOption(contextOption())
    .addOption(outputOption())
    .addHelpText("after", example(...examples));
}

export function registerCerts(program: Command): void {
  const certs = program
    .command("certs")
    .description("Check and renew the cluster's certificates")
    .addHelpText("after", example("kkctl certs check"));
  const work = (): Promise<typeof import("../cluster/certs.ts")> => import("../cluster/certs.ts");
  subcommand(certs, "check", "List when each expires; it fails if one has", "kkctl certs check").action(
    async (flags: CertsFlags) => (await work()).check(flags),
  );
  subcommand(certs, "renew", "Renew them now, one control plane at a time", "kkctl certs renew")
    .addOption(verboseOption())
    .action(async (flags: CertsFlags) => (await work()).renew(flags));
}

export function registerEtcd(program: Command): void {
  const etcd = program
    .command("etcd")
    .description("Save, list and restore snapshots of etcd")
    .addHelpText("after", example("kkctl etcd backup --out etcd.db"));
  const work = (): Promise<typeof import("../cluster/etcd.ts")> => import("../cluster/etcd.ts");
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
