import type { Command } from "commander";
import { stopEmbedded } from "../../coordinator/embedded/index.ts";
import { kkctlHome } from "../../shared/home.ts";
import { example } from "../output/format.ts";

export function registerCoordinator(program: Command): void {
  program
    .command("coordinator")
    .description("control the embedded coordinator")
    .addHelpText("after", example("kkctl coordinator stop"))
    .command("stop")
    .description("stop it and its nats-server now; an active run goes on at the next command")
    .addHelpText("after", example("kkctl coordinator stop"))
    .action(async () => {
      const stopped = await stopEmbedded(kkctlHome());
      process.stdout.write(`the embedded coordinator ${stopped ? "has stopped" : "was not running"}\n`);
    });
}
