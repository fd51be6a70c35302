import type { Command } from "commander";
import { kkctlHome } from "../../shared/product.ts";
import { example } from "../options.ts";

export function registerCoordinator(program: Command): void {
  program
    .command("coordinator")
    .description("Control the embedded coordinator")
    .addHelpText("after", example("kkctl coordinator stop"))
    .command("stop")
    .description("Stop it and its nats-server now; an active run goes on at the next command")
    .addHelpText("after", example("kkctl coordinator stop"))
    .action(async () => {
      const stopped = await (await import("../../client/embedded.ts")).stopEmbedded(kkctlHome());
      process.stdout.write(`The embedded coordinator ${stopped ? "has stopped" : "was not running"}.\n`);
    });
}
