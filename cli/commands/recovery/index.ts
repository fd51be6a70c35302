import { type Command, Option } from "commander";
import { contextOption, example, outputOption, repeatable, repeated, verboseOption } from "../../options.ts";
import type { BackupFlags } from "./backup.ts";
import type { RestoreFlags } from "./restore.ts";

export function registerBackup(program: Command): void {
  withCommonOptions(program.command("backup"))
    .description("Save all that a lost cluster needs in one encrypted file, or send it to the plan's bucket")
    .option("--out <file>", "write it here, readable by you alone")
    .option("--plan <name>", "which plan's cluster, if there are several")
    .addHelpText("after", example("kkctl backup --out prod.backup --passphrase-file passphrase.txt"))
    .action(async (flags: BackupFlags) => (await import("./backup.ts")).backup(flags));
}

export function registerRestore(program: Command): void {
  withCommonOptions(program.command("restore"))
    .description("Build new control planes from a backup, and bring the surviving workers back")
    .argument("<backup>", "a file, or s3://BUCKET/PREFIX for the newest backup there")
    .argument("[plan]", "a plan to use in place of the one in the backup")
    .option("--confirm <plan-name>", "the name of the plan whose control planes are lost for good")
    .option("--overlay <file>", "merge this over the plan, for SSH and the new addresses (repeatable)", repeated)
    .option("--print-plan", "only print the backup's plan, with its secrets")
    .addOption(new Option("--print-keys", "only print the backup's file of keys for Secrets").conflicts("printPlan"))
    .option("--take-over", "re-enrol, over SSH, the agents of a coordinator that was lost too")
    .option("--skip-unreachable", "go on without the workers that are down")
    .option("--remove-node <name>", "agree that this node leaves the stored plan (repeatable)", repeatable)
    .option("--bundle <file>", "take binaries, images and packages from this bundle (repeatable)", repeated)
    .option("--bundle-key <file>", "require that this public key's owner signed the bundles")
    .option("--etcd-archive <file>", "etcd's release archive, for a cluster whose etcd image cannot restore")
    .option("--s3-endpoint <url>", "the S3 server; the keys are $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY")
    .option("--s3-region <region>", "the bucket's region", "us-east-1")
    .option("--s3-ca <file>", "the CA of the S3 server's certificate")
    .option("--s3-virtual-host", "put the bucket in the host's name, and not in the path")
    .addHelpText("after", example("kkctl restore prod.backup --overlay new-hosts.yaml --confirm prod --take-over"))
    .action(async (source: string, plan: string | undefined, flags: RestoreFlags) =>
      (await import("./restore.ts")).restore(source, plan, flags),
    );
}

function withCommonOptions(command: Command): Command {
  return command
    .option("--passphrase-file <file>", "a file with the passphrase, or - for standard input; or set $KKCTL_PASSPHRASE")
    .addOption(verboseOption())
    .addOption(contextOption())
    .addOption(outputOption());
}
