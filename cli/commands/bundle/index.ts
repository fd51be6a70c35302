import { type Command, InvalidArgumentError } from "commander";
import { contextOption, example, outputOption, PLAN_ARGUMENT, repeatable } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import type { VerifyFlags } from "./describe.ts";
import type { ExportFlags } from "./export.ts";
import type { CopyFlags, PushFlags } from "./push.ts";

const KEY_HELP = "require a signature by this public key's owner";
const ARCH_HELP = "amd64 or arm64 (repeatable); the default follows the plan";

export function registerBundle(program: Command): void {
  const bundle = program
    .command("bundle")
    .description("Carry all that a plan needs to a site with no network")
    .addHelpText(
      "after",
      example("kkctl bundle export plan.yaml --out site.tar", "kkctl apply plan.yaml --bundle site.tar"),
    );

  transferring(bundle.command("export"))
    .description("Gather a plan's binaries, images and packages, and kkctl itself, into one file")
    .argument("<plan>", PLAN_ARGUMENT)
    .requiredOption("--out <file>", "the bundle to write")
    .option("--arch <name>", ARCH_HELP, repeatable)
    .option("--since <bundle>", "leave out what this bundle, its bundle.json or a KubeKey artifact has")
    .option("--sign <key>", "sign with this private key")
    .option("--images-only", "leave out binaries, packages and kkctl")
    .addHelpText("after", example("kkctl bundle export plan.yaml --out site.tar --arch amd64,arm64"))
    .action(async (path: string, flags: ExportFlags) => (await import("./export.ts")).exportBundle(path, flags));

  bundle
    .command("inspect")
    .description("List what a bundle holds, without checking it")
    .argument("<file>", "a bundle, or a KubeKey artifact")
    .addOption(outputOption())
    .addHelpText("after", example("kkctl bundle inspect site.tar"))
    .action(async (file: string, flags: OutputOptions) => (await import("./describe.ts")).inspectBundle(file, flags));

  bundle
    .command("verify")
    .description("Check every byte of a bundle")
    .argument("<file>", "a bundle, or a KubeKey artifact")
    .option("--key <file>", KEY_HELP)
    .addOption(outputOption())
    .addHelpText("after", example("kkctl bundle verify site.tar --key signer.pub"))
    .action(async (file: string, flags: VerifyFlags) => (await import("./describe.ts")).verify(file, flags));

  pushing(bundle.command("push"))
    .description("Push a bundle's images to a registry, under the names that nodes pull")
    .argument("<file...>", "a bundle, and its bases if the registry lacks theirs")
    .option("--plan <plan>", "take names, logins and TLS settings from this plan")
    .option("--key <file>", KEY_HELP)
    .addHelpText(
      "after",
      example("kkctl bundle push site.tar --plan plan.yaml", "kkctl bundle push site.tar --to http://10.0.0.5:5000"),
    )
    .action(async (files: string[], flags: PushFlags) => (await import("./push.ts")).pushBundles(files, flags));
}

export function registerImagesCopy(images: Command): void {
  pushing(images.command("copy"))
    .description("Copy a plan's images from their sources to its registry")
    .argument("<plan>", PLAN_ARGUMENT)
    .option("--arch <name>", ARCH_HELP, repeatable)
    .addHelpText(
      "after",
      example("kkctl images copy plan.yaml", "kkctl images copy plan.yaml --to harbor.example.com/mirror"),
    )
    .action(async (path: string, flags: CopyFlags) => (await import("./push.ts")).copyImages(path, flags));
}

function positive(text: string): number {
  if (/^[1-9]\d{0,4}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Give a whole number of at least 1.");
}

function transferring(command: Command): Command {
  return command
    .option("--parallel <count>", "how many blobs move at once (default: 6)", positive)
    .option("--stall-timeout <seconds>", "retry a transfer that is silent for this long (default: 60)", positive)
    .addOption(outputOption());
}

function pushing(command: Command): Command {
  return transferring(command)
    .option("--to <registry>", "[http://]HOST[:PORT][/PATH], in place of the plan's images.registry")
    .option("--public", "make the Harbor projects that are created public")
    .addOption(contextOption());
}
