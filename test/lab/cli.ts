import { Command, Option } from "commander";
import { execa } from "execa";
import { rootLayers, VARIANT_NAMES, type Variant } from "./cache/rootfs.ts";
import { virtualLayers } from "./cache/virtual.ts";
import { warmCache } from "./cache/warm.ts";
import { whyNoLab } from "./machine.ts";
import { ask, operatorSide, startOwner } from "./owner.ts";
import { say } from "./shell.ts";

async function runAttached(argv: string[], env?: Record<string, string | undefined>): Promise<void> {
  const [program = "", ...args] = argv;
  process.exitCode = (await execa(program, args, { stdio: "inherit", reject: false, env })).exitCode ?? 1;
}

const program = new Command("npm run lab --").description("Throwaway hosts to try things on").enablePositionalOptions();

program
  .command("up <hosts...>")
  .description("make hosts, or power them on again")
  .addOption(new Option("--variant <name>").choices(VARIANT_NAMES).default("bare"))
  .option("--virtual", "with a kernel of its own, under QEMU")
  .action(async (names: string[], options: { variant: Variant; virtual?: true }) => {
    const obstacle = whyNoLab();
    if (obstacle) throw new Error(obstacle);
    // Built here, where the progress shows.
    await (options.virtual ? virtualLayers("amd64", options.variant) : rootLayers(options.variant));
    await ask("operator").catch(startOwner);
    for (const name of names) console.log(`${name} ${await ask("up", name, options)}`);
  });
program
  .command("exec <host> [command...]")
  .description("run a command, or a shell, on a host")
  .passThroughOptions()
  .action(async (name: string, command: string[]) => {
    const entry = await ask("hostEntry", name, { TERM: process.env.TERM ?? "dumb" });
    await runAttached([...entry, ...(command.length > 0 ? command : ["bash"])]);
  });
program
  .command("run <command...>")
  .description("run a command at 10.99.0.1, with the lab's KKCTL_HOME and nats-server")
  .passThroughOptions()
  .action(async (command: string[]) => {
    const { entry, env } = await operatorSide();
    await runAttached([...entry, ...command], env);
  });
program
  .command("plan")
  .description("write a plan for the hosts and print its path")
  .option("--kubernetes", "for a cluster; waits for the cluster lock and holds it until `down`", false)
  .action(async ({ kubernetes }: { kubernetes: boolean }) => console.log(await ask("plan", kubernetes)));
program
  .command("off <host>")
  .description("cut a host's power")
  .action((name: string) => ask("off", name));
program
  .command("down")
  .description("remove the lab")
  .action(() => ask("down"));
program
  .command("warm [versions...]")
  .description("fill the cache, with further Kubernetes versions if given")
  .action(warmCache);

await program.parseAsync().catch((error: Error) => {
  say(error.message);
  process.exitCode = 1;
});
